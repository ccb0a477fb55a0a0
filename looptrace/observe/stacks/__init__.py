"""Reads the Python stacks of other processes from their memory, without signalling or pausing them."""
