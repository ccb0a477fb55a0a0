import os
from pathlib import Path

import click

from looptrace.cli import values
from looptrace.cli.console import answer, say
from looptrace.cli.reading import profile_and_warn


@click.command()
@values.run_argument
@click.option(
    "--format",
    "form",
    type=click.Choice(["chrome", "parquet", "speedscope", "markdown"], case_sensitive=False),
    default="chrome",
    show_default=True,
    help="A Chrome trace, Parquet tables, the sampled stacks for speedscope, or the verdict in Markdown.",
)
@click.option(
    "--from", "start", type=values.moment, metavar="T", help="Start at this time in the run, such as 90s or 1.5m."
)
@click.option("--to", "end", type=values.moment, metavar="T", help="End at this time in the run.")
@click.option(
    "--rank",
    "ranks",
    type=click.IntRange(0),
    multiple=True,
    metavar="N",
    help="Export only this rank. Repeat it for more.",
)
@click.option(
    "--with",
    "torch_trace",
    type=values.PATH,
    metavar="FILE",
    help="Merge in a torch.profiler trace of the same run (.json or .json.gz).",
)
@click.option(
    "-o",
    "--output",
    type=values.PATH,
    help="The file to write, or the folder for Parquet. By default it goes into the run's folder.",
)
def export(
    run: Path,
    form: str,
    start: float | None,
    end: float | None,
    ranks: tuple[int, ...],
    torch_trace: Path | None,
    output: Path | None,
) -> None:
    """Export a run's full trace, or print its verdict.

    RUN is a run's folder, and defaults to the latest run.
    """
    from looptrace.report import export as exports
    from looptrace.report.outputs import output_folder

    if torch_trace and form != "chrome":
        raise click.UsageError(f"--with merges into a Chrome trace, so it cannot be used with --format {form}.")
    if output and torch_trace and os.path.realpath(output) == os.path.realpath(torch_trace):
        raise click.UsageError(f"--output would overwrite {torch_trace}, the trace that is to be merged.")
    if form == "markdown":
        if start is not None or end is not None or ranks:
            raise click.UsageError(
                "The verdict covers the whole run, so --format markdown takes no --from, --to or --rank."
            )
        profiled = profile_and_warn(run)
        if output is None:
            click.echo(exports.verdict_in_markdown(profiled.job), nl=False)
        else:
            exports.export_markdown(profiled.job, output := _file_at(output, "verdict.md"))
            answer(str(output))
        return
    capture, window = exports.read_window(run, set(ranks), start, end)
    for problem in capture.problems:
        say(problem)
    extent = f"-rank{'-'.join(map(str, sorted(set(ranks))[:8]))}" if ranks else ""
    extent += "" if start is None and end is None else f"-{window[0] / 1e9:g}s-{window[1] / 1e9:g}s"
    if form == "parquet":
        exports.export_parquet(capture, window, output := output or output_folder(capture.folder) / f"parquet{extent}")
    else:
        stem = "speedscope" if form == "speedscope" else "merged" if torch_trace else "export"
        output = _file_at(output or output_folder(capture.folder), f"{stem}{extent}.json")
        if form == "speedscope":
            exports.export_speedscope(capture, window, output)
        else:
            exports.export_chrome(capture, window, output, torch_trace)
    answer(str(output))


def _file_at(output: Path, name: str) -> Path:
    """`name` is the file's, if `output` is a folder."""
    if os.path.isdir(output):
        return output / name
    if os.path.islink(output) or (os.path.exists(output) and not os.path.isfile(output)):
        raise click.UsageError(f"--output would replace {output}, which is a link, a pipe or a device.")
    return output
