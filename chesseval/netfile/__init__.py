"""Nets on disk: checkpoints, engines' files with their sidecars, and generated source."""
