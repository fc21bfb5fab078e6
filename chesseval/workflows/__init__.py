"""Commands that train and play in turn. They take typed settings, and parse no arguments."""
