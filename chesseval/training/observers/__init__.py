"""The periodic tasks of a run, a file for each, and the runner that calls them."""
