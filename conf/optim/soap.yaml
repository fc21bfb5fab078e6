kind: soap
