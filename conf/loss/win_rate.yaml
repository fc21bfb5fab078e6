kind: win_rate
