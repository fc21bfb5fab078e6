"""From files to batches: sources, filters, the shuffled stream, and the tools built on it."""
