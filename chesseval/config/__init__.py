"""Every option, its default and its range, as plain dataclasses."""
