import contextlib
import os
import sys

import click


def answer(text: str) -> None:
    """Write to stdout something that holds a path, which must keep its bytes whatever the terminal's encoding."""
    click.echo(os.fsencode(text))


def say(message: str) -> None:
    """Write one line to stderr. A closed terminal must not change how the job's status is passed on."""
    printable = "".join(c if c.isprintable() else repr(c)[1:-1] for c in message)
    with contextlib.suppress(OSError, ValueError):
        print(f"looptrace: {printable}", file=sys.stderr, flush=True)
