"""Requests and replies on one connection, and the dispatcher that serves them."""
