"""Faults that hold whatever the speed. Each file has a function named `find`."""
