"""Each data format has a module. `registry` lists them, and all rows are read through `reader`."""
