"""The built-in engine: a measuring instrument for nets, not a strong program."""

# The transposition table's size stands here so that `play.uci` can announce it before torch is imported.
DEFAULT_HASH_MB, MAX_HASH_MB = 4, 16_384
