"""What a running job is doing now, from the ends of its capture files. Cheap enough to ask while it trains."""
