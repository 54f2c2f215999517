"""What all roles stand on: links to paired devices, and calls over them.

From the bottom up, each part using only those before it: `attention`, `device` and `peers`;
`transport/`; `rpc/`; `links/`; `pairing/` and `calls/`; `approvals` and `revocations`; and `node`,
which wires them together.
"""
