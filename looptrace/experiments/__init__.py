"""Measures settings against each other: one runner of trials under `sweep` and `tune`, and `compare`."""
