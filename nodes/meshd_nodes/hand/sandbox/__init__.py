"""The sandbox for commands: what one may see and change, and the systems that enforce it."""
