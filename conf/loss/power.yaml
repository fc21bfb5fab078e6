kind: power
