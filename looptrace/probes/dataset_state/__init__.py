"""Inspects the dataset inside each worker, for the hazards that timing cannot show."""
