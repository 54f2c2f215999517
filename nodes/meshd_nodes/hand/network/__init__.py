"""The network of a sandbox that lacks the Hand's: a shared loopback, and a proxy to named hosts."""
