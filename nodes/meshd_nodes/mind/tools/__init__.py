"""The tools that a model is given, and those that the Mind serves itself."""
