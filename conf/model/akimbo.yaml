# akimbo's net: (768 x 4 -> 1024)x2 -> 1, SCReLU.
family: akimbo
hidden: 1024
mirror: true
king_buckets: [  # files a to d, from rank 1
  0, 0, 1, 1,
  2, 2, 2, 2,
  3, 3, 3, 3,
  3, 3, 3, 3,
  3, 3, 3, 3,
  3, 3, 3, 3,
  3, 3, 3, 3,
  3, 3, 3, 3,
]
eval_scale: 400

head:
  within: {out: 5000000}  # it is formed and scaled in 32 bits

file:
  engine: akimbo
  ending: .bin
  width: 1024
  align: 64

engine:
  repository: jw1912/akimbo
  commit: 'f7dd767'
  takes_net: 'Build the engine with the net as resources/net.bin.'
  checked: 'its scaled score in 200 of 200 positions'
  verify:
    command: 'eval'
    pattern: 'eval: (-?\d+)cp'
    prints: 'trunc(raw * (700 + (450 * (N + B) + 650 * R + 1250 * Q) // 32) / 1024)'
