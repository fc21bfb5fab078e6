# The big net of Stockfish 17 and 17.1: (HalfKAv2_hm -> 3072)x2 with PSQT, and 8 stacks of 16 -> 32 -> 1. The units are 17.1's.
family: stockfish17
hidden: 3072
features: halfkav2_hm
output_buckets: 8
bucket_table: [0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 5, 5, 5, 5, 6, 6, 6, 6, 7, 7, 7, 7]
qa: 127
eval_scale: 600
units_per_pawn: 377
piece_square: {limit: 3.89}  # 32 pieces and the bias keep within 15 bits

head:
  ops:
    - pairwise
    - {op: rescale, shift: 7, scale: 127}
    - {op: dense, name: l1, outputs: 16}
    - {op: split, widths: [15, 1], name: [y, skip]}
    - {op: product, of: [y, y]}
    - {op: rescale, shift: 19, scale: 127, name: square}
    - {op: rescale, of: y, shift: 6, name: linear}
    - {op: concat, of: [square, linear]}
    - crelu
    - {op: dense, name: l2, outputs: 32}
    - {op: rescale, shift: 6}
    - crelu
    - {op: dense, name: out, scale: 9600/127}
    - {op: rescale, of: skip, scale: 9600, rounding: trunc, name: skipped}
    - {op: add, of: [out, skipped]}
    - {op: rescale, scale: 600, rounding: trunc, name: positional}
    - {op: psqt, scale: 9600}
    - {op: rescale, scale: 600, rounding: trunc, name: material}
    - {op: add, of: [positional, material]}
  within: {skip: 223696, accumulators: 16383}  # the one is multiplied by 9600 in 32 bits, and the other doubled in 16

file:
  engine: Stockfish 17
  ending: .nnue
  width: 3072
  parts:
    - {word: 0x7AF32F20}
    - {word: 0x1C1020F2}
    - {text: stockfish_description}
    - {word: 0x7F2354B8}
    - {leb128: [feature_bias], tag: COMPRESSED_LEB128}
    - {leb128: [feature_weight], tag: COMPRESSED_LEB128}
    - {leb128: [psqt], tag: COMPRESSED_LEB128}
    - each_bucket: [{word: 0x6333744A}, l1_bias, l1_weight, l2_bias, {tensor: l2_weight, columns: 32}, out_bias, out_weight]

engine:
  repository: official-stockfish/Stockfish
  commit: '03e27488f'
  takes_net: 'Set the UCI option EvalFile to the net.'
  checked: 'its centipawns, and its integer in a build that prints that, in 200 of 200 positions'
  own_formats: [binpack, plain]
  note: 'This version also needs a small net. Keep the one that it comes with, nn-37f18f62d772.nnue, or train one with model=stockfish18_small and set EvalFileSmall.'
  verify:
    option: 'EvalFile'
    command: 'eval'
    pattern: 'NNUE evaluation +([-+][\d.]+) \(white'
    prints: 'white * nearest(100 * raw / polynomial([[P + 3 * (N + B) + 5 * R + 9 * Q, 17] | max, 78] | min / 58, -13.50030198, 40.92780883, -36.82753545, 386.83004070)) / 100'
