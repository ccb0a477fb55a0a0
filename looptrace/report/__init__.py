"""A run's outputs, one module each."""
