"""Workflows: conversations whose turns are driven by code, as their workflow spec says.

`table` lists them. Each has a folder, with its methods in `api` and its work in `turn`. The other
files here are what they share.
"""
