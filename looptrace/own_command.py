"""How looptrace starts another process of its own."""

from pathlib import Path


def own_command(python: str, *arguments: str, module: str = "looptrace.cli") -> list[str]:
    """It calls the module's `main`. Not by `-m`, which would let a file in the working directory shadow an import."""
    package_parent = str(Path(__file__).parents[1])
    script = f"import sys; del sys.path[0]; sys.path.append({package_parent!r}); import {module} as c; c.main()"
    return [python, "-c", script, *arguments]
