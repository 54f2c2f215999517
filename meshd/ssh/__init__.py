"""SSH on the caller's side, so that OpenSSH's clients reach a peer that has no sshd.

`config` tells ssh to run `proxy`, which passes ssh's bytes to `server`. There a `connection` turns
each channel into an ordinary call: a `session`, or one of the `ports`.
"""
