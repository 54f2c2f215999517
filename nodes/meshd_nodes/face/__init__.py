"""The Face: it shows things to a person, takes input, and has approvals signed.

`chat/`, `web/` and `mcp/` are one Face each, and the command line is a fourth. They share the files
here: `view` (a conversation), `pending` (approvals), `polling`, `workflows`, `connection`, and the
wording in `text/`. `notifier` is the only part that runs in the daemon.
"""
