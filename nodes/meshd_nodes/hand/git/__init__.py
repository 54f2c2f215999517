"""What git would read or run in a repository, found without running git, which might run it."""
