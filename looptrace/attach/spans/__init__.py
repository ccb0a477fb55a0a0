"""Turns looks into the spans that a traced run would have recorded, so that one analysis serves both."""
