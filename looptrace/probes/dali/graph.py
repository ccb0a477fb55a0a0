"""A pipeline's operators, with the line that made each."""

from collections import defaultdict
from typing import Any

from looptrace.capture.probe import Hook, Probe
from looptrace.capture.recorder import Attachments, Recorder

probe = Probe("the lines that made DALI's operators")
_made_at = Attachments()


@probe.around("nvidia.dali", "ops._OperatorInstance._process_trace")
def _remember_line(recorder: Recorder, operator: Any, arguments: dict[str, Any]) -> Hook:
    """DALI finds the user's frames itself, for its error messages, even through its rewriting of `if`."""
    yield None
    if files := arguments.get("_origin_stack_filename"):
        _made_at.set(operator, (files[-1], arguments["_origin_stack_lineno"][-1]))


def describe(operators: list[Any]) -> dict[str, Any]:
    """`operators` is in DALI's order, in which each comes after its inputs."""
    schemas = {op.name: getattr(op._op, "schema_name", type(op._op).__name__) for op in operators}
    upstream: dict[str, set[str]] = defaultdict(set)
    last_of_schema: dict[str, str] = {}
    unordered = set()
    for operator in operators:
        for source in filter(None, (getattr(node, "source", None) for node in operator.inputs)):
            upstream[operator.name] |= {source.name, *upstream[source.name]}
        schema = schemas[operator.name]
        if schema in last_of_schema and last_of_schema[schema] not in upstream[operator.name]:
            unordered.add(schema)
        last_of_schema[schema] = operator.name
    return {
        "operators": schemas,
        "operator_lines": {op.name: line for op in operators if (line := _made_at.get(op))},
        "unordered_operators": sorted(unordered),  # types of which two could run in either order
    }
