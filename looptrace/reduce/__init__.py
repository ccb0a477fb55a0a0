"""Reduces a rank's tables to its profile. `rank.py` is the way in, and each other module measures one thing."""
