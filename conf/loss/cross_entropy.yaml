kind: cross_entropy
