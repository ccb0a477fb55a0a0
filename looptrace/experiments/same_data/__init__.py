"""Judges whether two runs that were made with `--check-data` gave the model the same data. See docs/proof.md.

The rule throughout is that only evidence of sameness passes. What cannot be shown either way is `unknown`.
"""
