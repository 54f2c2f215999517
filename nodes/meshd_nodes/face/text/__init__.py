"""Wording that all Faces share, so that each says the same."""
