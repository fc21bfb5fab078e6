# @package _global_
# After Hobbes's recipe, which has 100,000 million positions. Give the last stage your best data with +stages.1.data.train=PATH.
defaults:
  - override /optim: adamw
  - override /schedule: cosine
train: {batch_size: 16384}
optim: {lr: 0.001, weight_decay: 0.01}
stages:
  # The second stage's rate is too low to adapt the net to a rounding, so the first settles.
  - {share: 0.8, loss: {result_weight: 0.2, result_weight_end: 0.6}, schedule: {settle: 0.25}}
  - {share: 0.2, loss: {result_weight: 0.9}, optim: {lr: 8.1e-7}, schedule: {kind: constant, warmup: 0, settle: 1}}
