"""The part of a command line that names the job: a script, `-m module`, or `-- any command`."""

import os
import shutil
import sys
from pathlib import Path

import click

from looptrace.errors import LooptraceError

_LONGEST_SHEBANG = 256


class JobCommand(click.Command):
    """Stops reading options at the job's first word. The callback gets the rest, untouched, as `words`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        takes_value = {flag for option in self.params if not getattr(option, "is_flag", False) for flag in option.opts}
        end = 0
        while end < len(args) and args[end].startswith("-") and args[end] not in ("--", "-m"):
            end += 2 if args[end] in takes_value else 1
        rest = super().parse_args(ctx, args[:end])
        ctx.params["words"] = args[end:]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[OPTIONS]", "(SCRIPT | -m MODULE | -- COMMAND)", "[ARGS]..."]


def job_command(words: list[str]) -> tuple[list[str], str]:
    """Return the command to execute, and a label for its run folder."""
    if words in ([], ["--"], ["-m"]):
        raise click.UsageError("Name what to run: a script, -m and a module, or -- and any command.")
    first, *rest = words
    if first == "-m":
        return [sys.executable, *words], rest[0].rpartition(".")[2]
    if first == "--":
        if not shutil.which(rest[0]):
            is_script = rest[0].endswith(".py") and os.path.exists(rest[0])
            hint = " For a Python script, leave out the `--`." if is_script else ""
            raise LooptraceError(f"cannot run {rest[0]}: command not found, or not executable.{hint}")
        return rest, Path(next((word for word in rest if word.endswith(".py") and os.path.exists(word)), rest[0])).stem
    if not os.path.exists(first):
        hint = f" To run a command, put `--` before it: looptrace run -- {first} ..." if shutil.which(first) else ""
        raise LooptraceError(f"cannot find the script {first}: no such file.{hint}")
    if first.endswith(".ipynb"):
        raise LooptraceError(f"{first} is a notebook. In its cell, put the loop under `with looptrace.trace():`.")
    if _is_compiled(first):  # such as .venv/bin/python
        return job_command(["--", os.path.join(os.curdir, first), *rest])
    return [*_interpreter(Path(first)), *words], Path(first).stem


def _is_compiled(path: str) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return file.read(4) == b"\x7fELF"


def _interpreter(script: Path) -> list[str]:
    """Our own Python, unless the script's first line or its name says that it is something else."""
    if script.suffix == ".py" or not script.is_file() or not os.access(script, os.R_OK):
        return [sys.executable]
    with script.open(errors="replace") as file:
        first_line = file.readline(_LONGEST_SHEBANG).strip()
    if first_line.startswith("#!") and "python" not in first_line:
        return first_line[2:].split(maxsplit=1)
    return ["bash" if script.suffix in (".sh", ".bash", ".sbatch", ".slurm") else sys.executable]
