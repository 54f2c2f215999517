"""Missions: work that goes on until its checks pass."""
