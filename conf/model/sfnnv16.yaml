# The net of Stockfish's commit 762dd1d: (HalfKAv2_hm + threats + pawn pairs -> 1024)x2 with PSQT, and 8 stacks of 32 -> 32 -> 1.
family: sfnnv16
hidden: 1024
features: halfkav2_hm
inputs: [threats, pawn_pairs]
output_buckets: 8
bucket_table: [0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 5, 5, 5, 5, 6, 6, 6, 6, 7, 7, 7, 7]
qa: 256
eval_scale: 600
units_per_pawn: 385

head:
  ops:
    - {op: pairwise, top: 255/256}
    - {op: rescale, shift: 9}
    - {op: dense, name: l1, outputs: 32, scale: 128}
    - {op: dual, top: 127/128, squared_first: true}
    - {op: rescale, scale: 128, name: h}
    - {op: dense, name: l2, outputs: 32}
    - {op: dual, top: 127/128, squared_first: true}
    - {op: rescale, scale: 128, name: g}
    - {op: concat, of: [h, g]}
    - {op: dense, name: out, scale: 128}
    - {op: split, of: l1, widths: [30, 1, 1], name: [rest, plus, minus]}
    - {op: times, of: minus, by: -1, name: negated}
    - {op: add, of: [out, plus, negated]}
    - {op: rescale, scale: 600, rounding: trunc, name: positional}
    - {op: psqt, scale: 9600}
    - {op: rescale, scale: 600, rounding: trunc, name: material}
    - {op: add, of: [positional, material]}

file:
  engine: Stockfish SFNNv16
  ending: .nnue
  width: 1024
  parts:
    - {word: 0x6A448AFA}
    - {word: 0xA85B2205}
    - {text: stockfish_description}
    - {word: 0xCB685313}
    - {leb128: [feature_bias], tag: COMPRESSED_LEB128}
    - threats_weight
    - {leb128: [threats_psqt], tag: COMPRESSED_LEB128}
    - pawn_pairs_weight
    - {leb128: [pawn_pairs_psqt], tag: COMPRESSED_LEB128}
    - {leb128: [feature_weight], tag: COMPRESSED_LEB128}
    - {leb128: [psqt], tag: COMPRESSED_LEB128}
    - each_bucket: [{word: 0x63337116}, l1_bias, l1_weight, l2_bias, l2_weight, out_bias, out_weight]

engine:
  repository: official-stockfish/Stockfish
  commit: '762dd1da9'
  takes_net: 'Set the UCI option EvalFile to the net.'
  checked: 'its integer in 200 of 200 positions'
  own_formats: [binpack, plain]
  verify:
    option: 'EvalFile'
    command: 'eval'
    pattern: 'NNUE evaluation +([-+]\d+) \(side to move'
    prints: 'raw'
