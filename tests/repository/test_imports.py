"""No module of the package imports itself by way of others, whether at its top or inside a function."""

import ast
import graphlib
from pathlib import Path

import pytest

import looptrace

PACKAGE = Path(looptrace.__file__).parent


def modules_in(package):
    names = {path: path.relative_to(package.parent).with_suffix("").parts for path in package.rglob("*.py")}
    return {".".join(parts).removesuffix(".__init__"): path for path, parts in names.items()}


def nodes_that_run(node):
    yield node
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
        yield from nodes_that_run(child)


def imported_by(node, package, modules):
    """`package` is what a relative import starts from."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        start = package.rsplit(".", node.level - 1)[0] if node.level else None
        source = ".".join(filter(None, (start, node.module)))
        yield from (name if (name := f"{source}.{alias.name}") in modules else source for alias in node.names)
    elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("__import__", "import_module")):
        yield from (argument.value for argument in node.args[:1] if isinstance(argument, ast.Constant))


def packages_of(module):
    return {module.rsplit(".", depth)[0] for depth in range(1, module.count(".") + 1)}


def import_graph(package):
    """Importing a module also runs the packages that hold it, except those that have begun to run already."""
    modules, graph = modules_in(package), {}
    for module, path in modules.items():
        home = module if path.stem == "__init__" else module.rpartition(".")[0]
        nodes = nodes_that_run(ast.parse(path.read_bytes()))
        named = {name for node in nodes for name in imported_by(node, home, modules)}
        passed_through = {outer for name in named for outer in packages_of(name)} - packages_of(module)
        graph[module] = (named | passed_through) & modules.keys() - {module}
    return graph


def circle_in(package):
    try:
        graphlib.TopologicalSorter(import_graph(package)).prepare()
    except graphlib.CycleError as error:
        return " -> ".join(reversed(error.args[1]))
    return None


def test_the_package_has_no_import_circle():
    assert circle_in(PACKAGE) is None


@pytest.mark.parametrize(
    ("source", "is_a_circle"),
    [
        ("import top.a", True),
        ("from . import a", True),
        ("def later():\n    from top.a import name", True),
        ("__import__('top.a')", True),
        ("importlib.import_module('top.a')", True),
        ("import top.inner.leaf", True),
        ("if TYPE_CHECKING:\n    import top.a", False),
    ],
)
def test_a_circle_is_found_however_it_is_closed(tmp_path, source, is_a_circle):
    files = {"__init__": "", "a": "import top.b", "b": source, "inner/__init__": "import top.a", "inner/leaf": ""}
    (tmp_path / "top" / "inner").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / "top" / f"{name}.py").write_text(text)
    assert bool(circle_in(tmp_path / "top")) == is_a_circle
