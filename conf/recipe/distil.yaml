# @package _global_
# Teach a net of any shape from another: give data.teacher=NET. The rows need no labels, and only supply positions.
defaults:
  - override /filter: none
data:
  teacher_plies: 6
  taught_rows: 100_000_000
filter: {drop_in_check: true}
train: {positions: 600_000_000}
