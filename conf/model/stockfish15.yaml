# Stockfish 15.1's network. The engine fixes all but the width, which may be any even number up to 1024.
family: stockfish15
hidden: 1024
features: halfkav2_hm
inputs: []
perspectives: true
activation: pairwise
dense: [16, 32]
output_buckets: 8
bucket_table: [0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 5, 5, 5, 5, 6, 6, 6, 6, 7, 7, 7, 7]
qa: 127
qb: 64
eval_scale: 600
units_per_pawn: 361

head:
  ops:
    - pairwise
    - {op: rescale, shift: 7, scale: 127}
    # Builds without VNNI add four products in saturating 16 bits, which weights within 64 cannot overflow.
    - {op: dense, name: l1, outputs: 16, limit: 1, in_16_bits: fours}
    - {op: split, widths: [15, 1], name: [y, skip]}
    - {op: product, of: [y, y]}
    - {op: rescale, shift: 19, scale: 127, name: square}
    - {op: rescale, of: y, shift: 6, name: linear}
    - {op: concat, of: [square, linear]}
    - crelu
    - {op: dense, name: l2, outputs: 32, limit: 1, in_16_bits: fours}
    - {op: rescale, shift: 6}
    - crelu
    - {op: dense, name: out, scale: 9600/127}
    - {op: rescale, of: skip, scale: 9600, rounding: trunc, name: skipped}
    - {op: psqt, scale: 9600, name: material}
    - {op: add, of: [out, skipped, material]}
  within: {skip: 223696}  # it is multiplied by 9600 in 32 bits

file:
  engine: Stockfish 15.1
  ending: .nnue
  width: 1024
  other_versions: [0x7AF32F16, 0x6A448AFA]
  parts:
    - {word: 0x7AF32F20}
    - {word: 0x1C102EF2}
    - {text: stockfish_description}
    - {word: 0x7F2344B8}
    - feature_bias
    - feature_weight
    - psqt
    - each_bucket:
        - {word: 0x63336A4A}
        - l1_bias
        - l1_weight
        - l2_bias
        - {tensor: l2_weight, columns: 32}
        - out_bias
        - out_weight

engine:
  repository: official-stockfish/Stockfish
  commit: 'sf_15.1'
  takes_net: 'Set the UCI option EvalFile to the net.'
  checked: 'its centipawns in 200 of 200 positions'
  own_formats: [binpack, plain]
  verify:
    option: 'EvalFile'
    command: 'eval'
    pattern: 'NNUE evaluation +([-+][\d.]+) \(white'
    prints: 'white * raw / 361'
