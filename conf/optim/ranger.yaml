kind: ranger
