"""Paths, streams, object stores and safe writing. Nothing here knows chess."""
