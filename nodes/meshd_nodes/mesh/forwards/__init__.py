"""Forwarded ports: the end that accepts connections, the end that dials, and what is between."""
