"""Names DALI's operators as users write them, and tells two of one type apart.

The legacy executor calls an operator by its own name. The dynamic one gives only its type, and the
C++ probe adds a number for each that it meets. Those are matched to the graph by the order of their
first runs, where the graph allows only one order.
"""

import os
import re
from collections import defaultdict
from typing import Any

import polars as pl

from looptrace.read.tables import OPERATOR_KINDS

_SPECIAL_NAMES = {"DLTensorPythonFunctionImpl": "python_function", "ArithmeticGenericOp": "arithmetic"}

_kind = pl.col("kind")


def join_setups_to_runs(spans: pl.DataFrame) -> pl.DataFrame:
    """A set-up has a number of its own, and is followed on its thread by the run that it was for."""
    runs_instance = pl.when(_kind == "operator").then("instance").backward_fill().over("lane", "name")
    setups = (
        spans.filter(_kind.is_in(["operator", "operator_setup"]))
        .with_columns(run=runs_instance)
        .filter(_kind == "operator_setup")
        .group_by("instance")
        .agg(pl.col("run").drop_nulls().first())
        .drop_nulls()
    )
    return spans.with_columns(pl.col("instance").replace(setups["instance"], setups["run"]))


def name_operators(spans: pl.DataFrame, graph: dict[str, Any]) -> pl.DataFrame:
    """`spans` is one pipeline's, in order of start, and `graph` is what the probe noted of that pipeline."""
    runs_first = spans.filter(_kind.is_in(OPERATOR_KINDS)).sort(_kind != "operator", maintain_order=True)
    seen = runs_first.drop_nulls("name").unique("instance", keep="first", maintain_order=True)
    by_schema = defaultdict(list)
    for instance, given_name, has_run in seen.select("instance", "name", _kind == "operator").iter_rows():
        by_schema[graph.get("operators", {}).get(given_name, given_name)].append((instance, given_name, has_run))
    names: dict[int, str] = {}
    sites: dict[int, str | None] = {}
    for schema, members in by_schema.items():
        names.update((instance, operator_name(schema)) for instance, _, _ in members)
        running = {instance: given_name for instance, given_name, has_run in members if has_run}
        lines = _lines(graph, schema, list(running.values()))
        if lines is not None:
            sites.update(zip(running, lines, strict=True))
            names.update(zip(running, _distinct(operator_name(schema), lines), strict=True))
    instance = pl.when(_kind.is_in(OPERATOR_KINDS)).then("instance")
    return spans.with_columns(
        name=pl.coalesce(instance.replace_strict(names, default=None, return_dtype=pl.String), "name"),
        site=pl.coalesce(instance.replace_strict(sites, default=None, return_dtype=pl.String), "site"),
    )


def _lines(graph: dict[str, Any], schema: str, given_names: list[str]) -> list[str | None] | None:
    """The file and line of each operator, where certain. None if they are not the user's operators."""
    nodes = [name for name, its_schema in graph.get("operators", {}).items() if its_schema == schema]
    if len(given_names) > len(nodes) or schema == "ExternalSource":  # DALI makes one for each output
        return None
    if schema in given_names:
        is_certain = len(given_names) == len(nodes) and schema not in graph.get("unordered_operators", ())
        if not is_certain or (len(nodes) > 1 and graph.get("already_built")):
            return [None] * len(given_names)
        given_names = nodes
    lines = map(graph.get("operator_lines", {}).get, given_names)
    return [f"{line[0]}:{line[1]}" if line else None for line in lines]


def _distinct(name: str, lines: list[str | None]) -> list[str]:
    if len(lines) == 1:
        return [name]
    labelled = [f"{name} ({os.path.basename(line)})" for line in lines if line]
    return labelled if len(set(labelled)) == len(lines) else [f"{name} #{n}" for n in range(1, len(lines) + 1)]


def operator_name(schema: str) -> str:
    """As in `fn`: decoders__ImageRandomCrop is decoders.image_random_crop."""
    schema = schema.lstrip("_")
    if schema.startswith(("MakeContiguous", "Copy_")):  # DALI's own additions, named after their inputs
        schema = schema.partition("_")[0]
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", schema.replace("__", "."))
    return _SPECIAL_NAMES.get(schema, words.lower())
