"""A pipeline's operators, with the line that made each."""

from collections import defaultdict
from typing import Any

from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Attachments, Recorder

probe = Probe("the lines that made DALI's operators")
_made_at = Attachments()


@probe.around("nvidia.dali", "ops._OperatorInstance._process_trace")
def _remember_line(recorder: Recorder, operator: Any, arguments: dict[str, Any]) -> Hook:
    """DALI finds the user's frames itself, for its error messages, even through its rewriting of `if`."""
    yield None
    if files := arguments.get("_origin_stack_filename"):
        _made_at.set(operator, (files[-1], arguments["_origin_stack_lineno"][-1]))


def _may_reorder(operator: Any, schema: str) -> bool:
    """Whether a sample can leave it at another place in the batch than it entered at."""
    is_given_whole_batches = "Function" in schema and getattr(operator._op, "_init_args", {}).get(
        "batch_processing", True
    )
    return bool(is_given_whole_batches) or schema == "PermuteBatch" or schema.endswith("conditional__Split")


def _keeps_the_sources_order(
    name: str, upstream: dict[str, set[str]], schemas: dict[str, str], mixers: set[str]
) -> bool:
    """Whether its nth sample is made from the nth that an external source gave, and not from a reader's."""
    origins = [schemas.get(other, "") for other in upstream[name]]
    has_a_reader = any(schema.startswith("readers__") for schema in origins)
    return not (upstream[name] & mixers or has_a_reader)


def describe(operators: list[Any]) -> dict[str, Any]:
    """`operators` is in DALI's order, in which each comes after its inputs."""
    schemas = {op.name: getattr(op._op, "schema_name", type(op._op).__name__) for op in operators}
    upstream: dict[str, set[str]] = defaultdict(set)
    last_of_schema: dict[str, str] = {}
    unordered = set()
    mixers = {op.name for op in operators if _may_reorder(op, schemas[op.name])}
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
        "reordered_operators": [
            name for name in schemas if not _keeps_the_sources_order(name, upstream, schemas, mixers)
        ],
        "unordered_operators": sorted(unordered),  # types of which two could run in either order
    }
