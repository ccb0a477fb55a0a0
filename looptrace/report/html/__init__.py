"""report.html. Python gathers the data; the modules in assets/ draw it."""
