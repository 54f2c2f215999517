"""The caller's half of a call: stored, sent until it is answered, and followed to its end."""
