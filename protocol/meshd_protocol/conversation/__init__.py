"""A conversation on the wire: requests to a Mind, events, and the state that they add up to."""
