kind: squared
