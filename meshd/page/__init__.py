"""The web page as part of the daemon's service: `keeper.py` runs `__main__.py` as its child."""
