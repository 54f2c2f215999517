"""Notifications that reach a phone, through Apprise."""
