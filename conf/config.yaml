# Every key and its default is in chesseval/config/; docs/configuration.md explains them.
# The presets in the folders beside this file hold only what differs from the defaults.
defaults:
  - schema
  - model: simple
  - filter: quiet
  - loss: squared
  - optim: null
  - schedule: cosine
  - _self_
  - recipe: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# chesseval makes the run folder itself, and Hydra writes nothing there.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    subdir: .
  help:
    template: |
      Train a net: python train.py [key=value ...], or chesseval train [key=value ...]

        data.train=positions/ model.hidden=256 train.steps=20000   your own data
        --multirun model.hidden=64,128                             a sweep
        resume=runs/first                                          continue a run

      Presets (group=name):
      $APP_CONFIG_GROUPS
      Keys and their values:
      ${chesseval.keys:}
