"""Turns a profile and a change into a rate, by acting out the recorded batches in a deterministic simulation."""
