"""A job's profile, diagnosed, as the JSON that programs read and that every other output is worded from."""
