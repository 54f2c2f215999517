"""The tools that a model is given, and how a turn's calls to them are made."""
