"""Divides a sample's time among the steps that the user added, fused or not, and those in the loop's process."""

from collections.abc import Iterator

import polars as pl

from looptrace.format import StageRole
from looptrace.libraries.ray import BATCHING, COLLATING, FINALIZING, FIRST_OPERATOR, FORMATTING
from looptrace.libraries.ray.operators import Operators
from looptrace.libraries.ray.plan import READS
from looptrace.profile.graph import Cut
from looptrace.profile.streams import StreamStage
from looptrace.reduce.sums import BLOCKED, LENGTH, seconds_in
from looptrace.reduce.trace import LoaderTrace

_ROLES: dict[str, StageRole] = {"read": "read", "range": "read", "filter": "filter"}
_ROLES |= dict.fromkeys(("map", "map_batches", "flat_map"), "map")
_IN_THE_PROCESS = {BATCHING: "batch", FORMATTING: "format", COLLATING: "collate", FINALIZING: "finalize"}
_PARTS = LENGTH, pl.col("cpu"), BLOCKED


def turns_of(loader: LoaderTrace, number: int) -> pl.DataFrame:
    """Of the steps in an operator. A block that paid for its process's first use would distort their shares."""
    blocks = loader.fetches.filter(source=FIRST_OPERATOR + number)["span"].implode()
    turns = loader.of_kind("stream_stage").filter(pl.col("fetch").is_in(blocks))
    return turns.filter(~pl.col("fetch").is_in(loader.first_uses["span"].implode()))


def pipeline_stages(loader: LoaderTrace, operators: Operators) -> list[StreamStage]:
    """Their shares are seconds at first, and are divided by their sums at the end."""
    stages = [*_in_operators(loader, operators), *_in_the_process(loader)]
    for name in ("share", "cpu_share", "blocked_share"):
        whole = sum(getattr(stage, name) for stage in stages) or 1.0
        for stage in stages:
            setattr(stage, name, getattr(stage, name) / whole)
    return stages


def _shares(part: pl.DataFrame, whole: pl.DataFrame) -> list[float]:
    """Of the time, the CPU time and the blocked time."""
    return [seconds_in(part, each) / (seconds_in(whole, each) or 1) for each in _PARTS]


def _in_operators(loader: LoaderTrace, operators: Operators) -> list[StreamStage]:
    found: list[StreamStage] = []
    last_of: dict[int, StreamStage] = {}
    for number, tasks in operators.tasks.items():
        turns, costs, operator = turns_of(loader, number), operators.costs[number], operators.plan.operators[number]
        blocks = loader.fetches.filter(source=FIRST_OPERATOR + number)["span"].implode()
        every_turn = loader.of_kind("stream_stage").filter(pl.col("fetch").is_in(blocks))
        rows, before = int(tasks["rows_in"].sum()) or None, [last_of[x] for x in operator["inputs"] if x in last_of]
        for place, step in (pair for pair in enumerate(operator["steps"]) if pair[1]["transforms"]):
            time, cpu, blocked = _shares(turns.filter(source=place), turns)
            is_last = (
                place == len(operator["steps"]) - 1
            )  # It has any transforms that Ray added, which repeat its rows.
            gave = tasks["rows_out"] if is_last else every_turn.filter(source=place)["count"]
            stage = StreamStage(
                name=step["name"],
                role=_ROLES.get(step["name"], "other"),
                function=step["function"],
                place=step["place"],
                share=time * operators.seconds(number),
                cpu_share=cpu * seconds_in(costs, pl.col("cpu")),
                blocked_share=blocked * seconds_in(costs, pl.col("blocked")),
                elements_in=None if step["name"] in (*READS, "list files") else rows,
                elements_out=int(gave.sum()),
                cut=Cut(loader.stage_names[FIRST_OPERATOR + number], cpu, blocked),
            )
            for feeder in before:
                feeder.feeds = len(found)
            found.append(stage)
            last_of[number], rows, before = stage, stage.elements_out, [stage]
    return found


def _in_the_process(loader: LoaderTrace) -> Iterator[StreamStage]:
    for source, name in _IN_THE_PROCESS.items():
        if (own := loader.fetches.filter(source=source)).height:
            stage = loader.stage_names[source]
            beside = loader.fetches.filter(
                pl.col("source").is_in([x for x, its in loader.stage_names.items() if its == stage])
            )
            seconds, cpu, blocked = (seconds_in(own, each) for each in _PARTS)
            _, cpu_share, blocked_share = _shares(own, beside)
            yield StreamStage(
                name=name,
                function=loader.facts.get("collate_fn") if source == COLLATING else None,
                place=(loader.facts["file"], loader.facts["line"] or 0),
                share=seconds,
                cpu_share=cpu,
                blocked_share=blocked,
                elements_in=loader.samples,
                elements_out=loader.samples,
                cut=Cut(stage, cpu_share, blocked_share),
            )
