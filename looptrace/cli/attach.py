import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from looptrace.cli import settings, values
from looptrace.cli.console import answer, say
from looptrace.format import REPORT_FILE

_LONGEST_S = 3600


def _length(text: str) -> float:
    if not 0.1 <= (seconds := values.moment(text)) <= _LONGEST_S:
        raise click.BadParameter(
            f"{text!r} is not between 0.1s and 1h. To record a job for longer, use `looptrace run`."
        )
    return seconds


@click.command()
@click.argument("pid", required=False, type=values.pid)
@click.option("--for", "seconds", type=_length, default="20s", metavar="TIME", help="How long to watch (default 20s).")
@click.option("-o", "--output", type=values.PATH, metavar="DIR", help="Where to put the run.")
@settings.watch_option
@click.option(
    "--stall-after",
    type=values.moment,
    default="5s",
    metavar="TIME",
    help="Take the job to be stuck, and stop watching, once it has not moved for this long (default 5s; 0 for never).",
)
def attach(pid: int | None, seconds: float, output: Path | None, watch: tuple[str, ...], stall_after: float) -> None:
    """Diagnose a job that is already running. It only reads the job, and never pauses or signals it.

    PID may be any of the job's processes. Without it, this takes the one job that has loader workers.
    """
    from looptrace.attach import jobs, session
    from looptrace.launch.reporting import report_in_a_child

    request = session.Request(jobs.job_of(pid) if pid else jobs.only_job(), seconds, watch, stall_after or None)
    with outlined_if_refused():
        result = session.attach(request, output, say, answer)
    if result.run and not report_in_a_child(result.run, None if result.is_answered else sys.stdout, say):
        sys.exit(2)
    if result.run and result.is_answered:
        answer(f"  Report: {result.run / REPORT_FILE}")


@contextmanager
def outlined_if_refused() -> Iterator[None]:
    """Before the error that says how to get permission, shows what can be seen without it."""
    from looptrace.attach.access import Refused, outline

    try:
        yield
    except Refused as refusal:
        answer("\n".join(outline(refusal.pids)))
        raise
