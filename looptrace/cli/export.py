import os
from pathlib import Path

import click

from looptrace.cli import values
from looptrace.cli.console import answer
from looptrace.cli.reading import read_and_warn


@click.command()
@values.run_argument
@click.option(
    "--format",
    "form",
    type=click.Choice(["chrome", "parquet", "speedscope", "markdown"], case_sensitive=False),
    default="chrome",
    show_default=True,
)
@click.option(
    "--from", "start", type=values.moment, metavar="T", help="Start this long into the run: 90s, 1.5m, 250ms."
)
@click.option("--to", "end", type=values.moment, metavar="T", help="End this long into the run.")
@click.option(
    "--with", "torch_trace", type=values.PATH, metavar="FILE", help="Merge a torch.profiler trace (.json, .json.gz)."
)
@click.option("-o", "--output", type=values.PATH, help="The file, or for Parquet the folder. Default: inside the run.")
def export(
    run: Path, form: str, start: float | None, end: float | None, torch_trace: Path | None, output: Path | None
) -> None:
    """Write a run or a window of it in full, or print its verdict in Markdown. RUN defaults to the latest."""
    from looptrace.report.export import (
        export_chrome,
        export_markdown,
        export_parquet,
        export_speedscope,
        verdict_in_markdown,
        window_of,
    )
    from looptrace.report.outputs import output_folder

    if torch_trace and form != "chrome":
        raise click.UsageError(f"--with merges into a Chrome trace, so it cannot be used with --format {form}.")
    if output and torch_trace and os.path.realpath(output) == os.path.realpath(torch_trace):
        raise click.UsageError(f"--output would overwrite {torch_trace}, the trace that is to be merged.")
    if form == "markdown" and (start is not None or end is not None):
        raise click.UsageError("The verdict is of the whole run, so --format markdown takes no --from or --to.")
    capture = read_and_warn(run)
    if form == "markdown" and output is None:
        click.echo(verdict_in_markdown(capture), nl=False)
        return
    window = window_of(capture, start, end)
    extent = "" if start is None and end is None else f"-{window[0] / 1e9:g}s-{window[1] / 1e9:g}s"
    if form == "parquet":
        output = output or output_folder(capture) / f"parquet{extent}"
        export_parquet(capture, window, output)
    else:
        if output is None or os.path.isdir(output):
            stem = "speedscope" if form == "speedscope" else "merged" if torch_trace else "export"
            output = (output or output_folder(capture)) / (
                "verdict.md" if form == "markdown" else f"{stem}{extent}.json"
            )
        elif os.path.islink(output) or (os.path.exists(output) and not os.path.isfile(output)):
            raise click.UsageError(f"--output would replace {output}, which is a link, a pipe or a device.")
        if form == "markdown":
            export_markdown(capture, output)
        elif form == "speedscope":
            export_speedscope(capture, window, output)
        else:
            export_chrome(capture, window, output, torch_trace)
    answer(str(output))
