"""Recording inside the user's processes, on the standard library alone."""
