"""Running a command, for the tools that do: `run`, `git_commit` and the owner's agents."""
