"""Scoring with a net: in floats, or quantised and exactly as an engine does."""
