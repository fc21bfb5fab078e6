# Caissa's net: (768 x 32 -> 1024)x2 -> 1, SCReLU.
family: caissa
hidden: 1024
mirror: true
king_buckets: [  # files a to d, from rank 1
  0, 1, 2, 3,
  4, 5, 6, 7,
  8, 9, 10, 11,
  12, 13, 14, 15,
  16, 17, 18, 19,
  20, 21, 22, 23,
  24, 25, 26, 27,
  28, 29, 30, 31,
]
units_per_pawn: 9400
output_buckets: 8
eval_scale: 16384

head:
  ops:
    - screlu
    - {op: dense, name: out, type: int16, scale: 16384/255, limit: 1.99, sum_scale: 16384, rounding: trunc, bits: 64,
       in_16_bits: product}
  within: {out: 8000000}  # its sum is formed in 32 bits

file:
  engine: Caissa
  ending: .pnn
  width: 1024
  parts:
    - {ascii: NNSC, checked: false}
    - {word: 12, checked: false}
    - {zeros: 56}
    - feature_weight
    - feature_bias
    - each_bucket: [out_weight, out_bias, {zeros: 60}]

engine:
  repository: Witek902/Caissa
  commit: 'ff86922'
  takes_net: 'Set the UCI option EvalFile to the net.'
  checked: 'its scaled score in 164 of 164 positions'
  verify:
    option: 'EvalFile'
    command: 'eval'
    pattern: 'Evaluation: (-?\d+)'
    prints: 'trunc(trunc(raw / 94) * (52 + N + B + 2 * R + 4 * Q) / 64) if P + N + B + R + Q > 6 and raw | abs < 600000 else none'
