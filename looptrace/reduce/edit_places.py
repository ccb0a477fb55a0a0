"""The user's own lines that chose a library's dataset, which is where a cost inside that library can be changed."""

import ast
import linecache
import warnings

from looptrace.packages import package_of, short_place
from looptrace.reduce.source_lines import source_line
from looptrace.reduce.trace import LoaderTrace

_WRAPPERS = ("Subset", "random_split")


def where_the_loader_is_built(loader: LoaderTrace) -> str | None:
    """As "train.py:88", or None if that line is not the user's."""
    file, line = loader.facts["file"], loader.facts["line"]
    is_a_command = "/bin/" in file and not file.endswith(".py")  # such as `yolo`, which an installer wrote
    return None if not line or is_a_command or package_of(file, loader.capture.libraries) else short_place(file, line)


def where_the_dataset_is_built(loader: LoaderTrace) -> str | None:
    """It is the loader's own line where the source does not show another."""
    if not where_the_loader_is_built(loader):
        return None
    file, line = loader.facts["file"], loader.facts["line"]
    if source_line(loader.capture, file, line):
        line = dataset_line("".join(linecache.getlines(file)), line)
    return short_place(file, line)


def dataset_line(source: str, line: int) -> int:
    """Follows the first argument of the loader that is built on `line` back to the call that made it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return line
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and _spans(node, line))
    call = next((call for call in calls if "loader" in ast.unparse(call.func).lower()), None)
    while call and (made := _first_arguments_maker(tree, call)):
        if not ast.unparse(made.func).endswith(_WRAPPERS):
            return made.lineno
        call = made if made.lineno < call.lineno or made in call.args else None
    return line


def _first_arguments_maker(tree: ast.Module, call: ast.Call) -> ast.Call | None:
    argument = next(iter([*call.args, *(each.value for each in call.keywords if each.arg == "dataset")]), None)
    if not isinstance(argument, ast.Name | ast.Attribute):
        return argument if isinstance(argument, ast.Call) else None
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and _spans(node, call.lineno)]
    is_local = isinstance(argument, ast.Name)  # An attribute may be set in another method, such as `setup`.
    values = [
        node.value
        for node in ast.walk(functions[-1] if functions and is_local else tree)
        if isinstance(node, ast.Assign)
        and ast.unparse(argument)
        in (name for each in node.targets for name in ast.unparse(each).strip("()").split(", "))
        and (not is_local or (node.end_lineno or 0) < call.lineno)
    ]
    # Which of several assignments ran cannot be known from the source.
    makers = [value for value in values if isinstance(value, ast.Call)]
    return makers[0] if len(makers) == 1 else None


def _spans(node: ast.Call | ast.FunctionDef, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)
