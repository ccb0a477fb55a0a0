"""Small training jobs whose bottleneck is known, because it was put there."""
