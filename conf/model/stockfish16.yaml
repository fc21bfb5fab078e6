# Stockfish 16's net: (HalfKAv2_hm -> 1536)x2 with PSQT, and 8 stacks of 16 -> 32 -> 1.
family: stockfish16
hidden: 1536
features: halfkav2_hm
output_buckets: 8
bucket_table: [0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 5, 5, 5, 5, 6, 6, 6, 6, 7, 7, 7, 7]
qa: 127
eval_scale: 600
units_per_pawn: 328

head:
  ops:
    - pairwise
    - {op: rescale, shift: 7, scale: 127}
    # Builds without VNNI add four products in 16 bits.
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
  engine: Stockfish 16
  ending: .nnue
  width: 1536
  parts:
    - {word: 0x7AF32F20}
    - {word: 0x1C102B72}
    - {text: stockfish_description}
    - {word: 0x7F2340B8}
    - {leb128: [feature_bias], tag: COMPRESSED_LEB128}
    - {leb128: [feature_weight], tag: COMPRESSED_LEB128}
    - {leb128: [psqt], tag: COMPRESSED_LEB128}
    - each_bucket: [{word: 0x63336BCA}, l1_bias, l1_weight, l2_bias, {tensor: l2_weight, columns: 32}, out_bias, out_weight]

engine:
  repository: official-stockfish/Stockfish
  commit: '68e1e9b38'
  takes_net: 'Set the UCI option EvalFile to the net.'
  checked: 'its centipawns, and its integer in a build that prints that, in 200 of 200 positions'
  own_formats: [binpack, plain]
  verify:
    option: 'EvalFile'
    command: 'eval'
    pattern: 'NNUE evaluation +([-+][\d.]+) \(white'
    prints: 'white * raw / 328'
