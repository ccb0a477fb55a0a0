"""Diagnoses a job that is already running, by reading it from outside. See docs/attach.md."""
