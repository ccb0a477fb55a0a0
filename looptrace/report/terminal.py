"""The summary as the terminal shows it."""

from pathlib import Path
from typing import IO, Any


def print_summary(summary: dict[str, Any], report: Path, terminal: IO[str]) -> None:
    for loader in summary["loaders"]:
        print(loader["name"], loader["samples"], "samples", file=terminal)
    print(*summary["notes"], f"Report: {report}", sep="\n", file=terminal)
