"""How looptrace starts another process of its own."""

from pathlib import Path


def own_command(python: str, *arguments: str) -> list[str]:
    """Not by `-m`, which would let a file in the working directory shadow one of our imports."""
    package_parent = str(Path(__file__).parents[2])
    script = f"import sys; del sys.path[0]; sys.path.append({package_parent!r}); import looptrace.cli as c; c.main()"
    return [python, "-c", script, *arguments]
