"""A script that loads nothing."""
