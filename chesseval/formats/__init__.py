"""A module for each data format. `registry` lists them, and `reader` is the door that all rows come through."""
