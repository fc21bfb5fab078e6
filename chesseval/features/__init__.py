"""Input blocks: which rows of the first layer a position turns on."""
