"""What happens inside a sample: transforms, helper threads, and with --detail, function calls."""
