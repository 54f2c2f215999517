"""`python -m meshd`, which is the `meshd` command."""

from meshd.cli import main

main()
