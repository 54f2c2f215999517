"""Teams: named agents that work on one task, in order."""
