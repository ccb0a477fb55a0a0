"""The job's source files, which say two things that its memory does not: a line's text, and where a loader is built."""

import ast
import contextlib
import functools
import warnings
from pathlib import Path

from looptrace.observe.procfs import root_of

_LARGEST = 1 << 21  # bytes
_SCOPES = (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef)


class Sources:
    def __init__(self, pid: int, job_began: int) -> None:
        self.root, self._job_began = root_of(pid), job_began
        self.text = functools.cache(self._text)

    def line(self, file: str, line: int) -> str:
        return "".join(self.text(file).split("\n")[line - 1 : line])

    def _text(self, file: str) -> str:
        """Empty if the file has changed since the job began, when its lines may have moved."""
        with contextlib.suppress(OSError, ValueError):
            path = Path(self.root + file)
            if path.is_file() and (status := path.stat()).st_mtime_ns <= self._job_began and status.st_size <= _LARGEST:
                return path.read_text()
        return ""


def loop_line(source: str, line: int) -> int:
    """The first line of the innermost loop around this one, or else the line itself."""
    return max((node.lineno for node in _around(source, line) if isinstance(node, ast.For | ast.While)), default=line)


def loader_line(source: str, line: int) -> int | None:
    """The line that builds the loader of the loop that `line` is in. None unless the source leaves no doubt."""
    around = _around(source, line)
    loops = [node.iter for node in around if isinstance(node, ast.For)]
    scopes = [node for node in reversed(around) if isinstance(node, _SCOPES)]
    values = (_value_of(node.id, scopes) if isinstance(node, ast.Name) else node for x in loops for node in ast.walk(x))
    built = {value.lineno for value in values if isinstance(value, ast.Call) and _names_a_loader(value.func)}
    return built.pop() if len(built) == 1 else None


def _around(source: str, line: int) -> list[ast.AST]:
    """The module, and the statements that hold this line, outermost first."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return []
    statements = (node for node in ast.walk(module) if isinstance(node, ast.stmt))
    return [module, *(node for node in statements if node.lineno <= line <= (node.end_lineno or 0))]


def _value_of(name: str, scopes: list[ast.Module | ast.FunctionDef | ast.AsyncFunctionDef]) -> ast.expr | None:
    """What is assigned to a name, if nothing else binds it in the nearest scope that binds it at all."""
    for scope in scopes:
        nodes = list(ast.walk(scope))
        stores = [x for x in nodes if isinstance(x, ast.Name) and x.id == name and isinstance(x.ctx, ast.Store)]
        if any(isinstance(node, ast.arg) and node.arg == name for node in nodes):
            return None
        if stores:
            values = [node.value for node in nodes if isinstance(node, ast.Assign) and node.targets == stores]
            return values[0] if values else None
    return None


def _names_a_loader(function: ast.expr) -> bool:
    return ast.unparse(function).endswith("DataLoader")
