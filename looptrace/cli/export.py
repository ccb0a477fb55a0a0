from pathlib import Path

import click

from looptrace.cli import values

_PATH = click.Path(path_type=Path)


@click.command()
@values.run_argument
@click.option("--format", "form", type=click.Choice(["chrome", "parquet"]), default="chrome", show_default=True)
@click.option(
    "--from", "start", type=values.moment, metavar="T", help="Start this long into the run: 90s, 1.5m, 250ms."
)
@click.option("--to", "end", type=values.moment, metavar="T", help="End this long into the run.")
@click.option(
    "--with", "torch_trace", type=_PATH, metavar="FILE", help="Merge a torch.profiler trace (.json, .json.gz)."
)
@click.option("-o", "--output", type=_PATH, help="The file, or for Parquet the folder. Default: inside the run.")
def export(
    run: Path, form: str, start: float | None, end: float | None, torch_trace: Path | None, output: Path | None
) -> None:
    """Write a run, or a window of it, in full, and print where. RUN defaults to the latest."""
    from looptrace.report.export import export_chrome, export_parquet, window_of
    from looptrace.report.outputs import read

    if torch_trace and form != "chrome":
        raise click.UsageError("--with merges into a Chrome trace, so it cannot be used with --format parquet.")
    if output and torch_trace and output.resolve() == torch_trace.resolve():
        raise click.UsageError(f"--output would overwrite {torch_trace}, the trace that is to be merged.")
    capture = read(run)
    window = window_of(capture, start, end)
    extent = "" if start is None and end is None else f"-{window[0] / 1e9:g}s-{window[1] / 1e9:g}s"
    if form == "parquet":
        output = output or capture.folder / f"parquet{extent}"
        export_parquet(capture, window, output)
    else:
        output = output or capture.folder / f"{'merged' if torch_trace else 'export'}{extent}.json"
        export_chrome(capture, window, output, torch_trace)
    click.echo(output)
