import contextlib
import os
import sys

import click

from looptrace.words import printable


def answer(text: str) -> None:
    """Write to stdout something that holds a path, which must keep its bytes whatever the terminal's encoding."""
    click.echo(os.fsencode(text))


def say(message: str) -> None:
    """Write one line to stderr. A closed terminal must not change how the job's status is passed on."""
    with contextlib.suppress(OSError, ValueError):
        print(f"looptrace: {printable(message)}", file=sys.stderr, flush=True)
