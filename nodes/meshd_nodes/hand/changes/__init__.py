"""Recording what models change in files, and applying sets of changes. See spec/undo.md."""
