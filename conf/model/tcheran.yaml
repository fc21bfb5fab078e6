# tcheran's net: (768 -> 256)x2 -> 1, SCReLU.
family: tcheran
hidden: 256
eval_scale: 400

head:
  within: {out: 5000000}  # it is formed and scaled in 32 bits

file:
  engine: tcheran
  ending: .bin
  width: 256
  align: 64

engine:
  repository: jgilchrist/tcheran
  commit: '5a47001'
  takes_net: 'Build the engine with the net as data/network.bin.'
  checked: 'its integer in 200 of 200 positions'
  verify:
    command: 'd eval'
    pattern: 'Eval\((-?\d+)\)'
    prints: 'raw'
