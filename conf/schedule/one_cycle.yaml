kind: one_cycle
