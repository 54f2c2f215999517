"""Live notes: typed or dictated, stored at once, and followed by a summary."""
