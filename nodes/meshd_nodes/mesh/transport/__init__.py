"""Sockets, addresses, discovery and handshakes: all that comes before a request."""
