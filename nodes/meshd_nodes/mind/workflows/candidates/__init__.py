"""Candidates: one task tried several times, and one result applied."""
