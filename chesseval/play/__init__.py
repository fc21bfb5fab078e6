"""Playing chess: the built-in engine, UCI, matches and data generation."""
