# @package _global_
# After Viridithas's recipe of May 2026, which has 80,000 million positions.
defaults:
  - override /optim: adamw
  - override /schedule: cosine
train: {batch_size: 65536}
optim: {lr: 0.001, weight_decay: 0.01, beta1: 0.99}
loss: {result_weight: 0.4, result_weight_end: 1, activation_penalty: 0.005}
filter: {random_skip: 0.9}
