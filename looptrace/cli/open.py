import contextlib
import os
import shlex
import socket
import sys
import webbrowser
from pathlib import Path

import click

from looptrace.cli.console import answer
from looptrace.cli.values import run_argument
from looptrace.format import REPORT_FILE, TRACE_FILE


@click.command("open")
@run_argument
@click.option("--perfetto", is_flag=True, help="Open trace.json instead, in an offline Perfetto on 127.0.0.1.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="The port for --perfetto. By default, any free one."
)
def open_run(run: Path, perfetto: bool, port: int) -> None:
    """Show a run's report in the browser.

    RUN is a run's folder, and defaults to the latest run.
    """
    from looptrace.report.outputs import built

    if perfetto:
        _serve(built(run, TRACE_FILE), port)
        return
    report = built(run, REPORT_FILE)
    if _browse(report.as_uri()):
        answer(f"Opened {report}")
    else:
        answer(
            "This machine has no display or no browser. The report is one file, so copy it and open it anywhere:\n\n"
            f"  scp {shlex.quote(f'{socket.gethostname()}:{report}')} ."
        )


def _serve(trace: Path, port: int) -> None:
    from looptrace.report.perfetto import LOOPBACK, perfetto_server

    with perfetto_server(trace, port) as server, contextlib.suppress(KeyboardInterrupt):
        port = server.server_port
        address = f"http://{LOOPBACK}:{port}/"
        click.echo(f"Perfetto is at {address} until you press Ctrl-C.")
        if not _browse(address):
            click.echo(
                "This machine has no display or no browser. Run this on your own, and open that address there:\n\n"
                f"  ssh -N -L {port}:{LOOPBACK}:{port} {socket.gethostname()}"
            )
        server.serve_forever()


def _browse(address: str) -> bool:
    """Without a display `webbrowser` would start a text browser, which cannot draw the page."""
    has_display = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    return has_display and webbrowser.open(address)
