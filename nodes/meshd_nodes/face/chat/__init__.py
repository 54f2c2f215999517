"""The terminal chat. `chat.py` is its state, with no screen, and `screen.py` shows it.

`app.py` starts both. The other files are mostly one widget each.
"""
