# Prelude's net: (768 -> 1024)x2 -> 1, SCReLU.
family: prelude
hidden: 1024
output_buckets: 8
eval_scale: 400

head:
  within: {out: 5000000}  # it is formed and scaled in 32 bits

file:
  engine: Prelude
  ending: .nnue
  width: 1024
  align: 64

engine:
  repository: Quinniboi10/Prelude
  commit: '792e328'
  takes_net: 'Set the UCI option EvalFile to the net.'
  checked: 'its integer in 200 of 200 positions'
  verify:
    option: 'EvalFile'
    command: 'debug.eval'
    pattern: 'Raw eval: (-?\d+)'
    prints: 'raw'
