"""Projects: a folder on a device, with what a model should know about it."""
