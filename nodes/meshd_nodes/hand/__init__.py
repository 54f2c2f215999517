"""The Hand: it runs tools on its device, under its owner's policy.

From the bottom up: the loose files and `git/`, then `policy/`, `output/`, `sandbox/`, `runs/`,
`tools/` and `hand.py`. Each imports only from those before it. The event loop never touches a
shared folder, since a mount there may hang: see `threads.py`.
"""
