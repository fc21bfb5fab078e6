"""The built-in engine: a judge of nets, a teacher for self-play, and a UCI program."""

SEARCH_VERSION = 2  # Stored games name it, since games of two searches must not be counted together.
