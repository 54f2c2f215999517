"""Schedules and monitors: commands and questions that the Mind sends at set times.

`clock` begins each `firing`, which runs its `commands`, asks its `questions`, or both.
"""
