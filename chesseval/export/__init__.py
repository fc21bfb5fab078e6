"""From a float net to the file that an engine loads, and back; exact integer evaluation; `load`."""
