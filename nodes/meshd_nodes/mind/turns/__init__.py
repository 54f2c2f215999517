"""A turn from its input to its end, and the loop that runs one after another."""
