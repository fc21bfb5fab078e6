# (768 + 59,808 threats + 4,560 pawn pairs, mirrored -> N)x2 -> 1 with SCReLU.
mirror: true
inputs: [threats, pawn_pairs]
piece_square: {lr: 2}
