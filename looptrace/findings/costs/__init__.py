"""Costs that explain a cause further, or that buy nothing. Each file has a function named `find`."""
