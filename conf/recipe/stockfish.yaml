# @package _global_
# After Stockfish's recipe of July 2026, whose stages have 250, 950, 3,000 and 50 times 100 million positions.
# A data.teacher relabels the last stage, where Stockfish has positions that a Leela net has relabelled.
defaults:
  - override /loss: win_rate
  - override /optim: ranger
  - override /schedule: one_cycle
train: {batch_size: 65536}
optim: {lr: 1.5e-3, weight_decay: 0, average: 0.999}
loss: {result_weight: 0.26}
filter: {min_ply: 12, skip_disagreeing: 1, balance_pieces: 0.3, piece_shares: [0, 0.4, 1, 1, 0.75]}
data: {teacher_weight: 0}
stages:
  - {share: 0.059}
  - {share: 0.223, optim: {lr: 1.3e-3}}
  - {share: 0.706, optim: {lr: 6.5e-4}}
  - {share: 0.012, optim: {lr: 3.0e-5}, data: {teacher_weight: 1}}
