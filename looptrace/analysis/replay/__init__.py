"""Replays a recorded run under other settings."""
