"""Input features: which row of the first layer each piece turns on."""
