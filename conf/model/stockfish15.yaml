# Stockfish 15.1's network. The engine fixes all but the width, which may be any even number up to 1024.
defaults:
  - /stockfish15_shape@_here_
