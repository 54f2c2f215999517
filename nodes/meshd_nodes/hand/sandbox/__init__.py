"""The sandbox for commands: what one may see and change, and the systems that enforce it.

Start at `sandbox.py`. It makes a `view` from the policy, narrows that by `guards`, and has
`bubblewrap` (Linux) or `seatbelt` (macOS) turn it into a command line.
"""
