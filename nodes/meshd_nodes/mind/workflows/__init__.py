"""Conversations with a brief. The Mind loads a module here when it is first needed."""
