"""Positions in bulk, FEN, and the rules of chess, compiled with Numba."""
