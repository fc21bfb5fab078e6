"""The built-in engine: a measuring instrument for nets, not a strong program."""
