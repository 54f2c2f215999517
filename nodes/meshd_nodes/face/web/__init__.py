"""The web page. It is drawn in Python, and the scripts in `static/` only apply what they are sent.

`app.py` routes a request, `stream.py` keeps an open page current through a `Screen`, and `pages/`
has a module for each tab.
"""
