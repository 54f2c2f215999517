"""How the Mind calls Hands: their tools, its own deny rules, and its runs."""
