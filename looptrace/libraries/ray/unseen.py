"""What can be said of operators whose workers were not traced."""

import polars as pl

from looptrace import words
from looptrace.libraries.ray.executions import Execution
from looptrace.libraries.ray.plan import label_of
from looptrace.packages import short_place
from looptrace.read.origins import with_packages
from looptrace.reduce.trace import LoaderTrace

HOW_TO_TRACE = (
    "For each operator's lines and the setting that helps, run the script under `looptrace run` with a cluster that it "
    'starts itself, as ray.init(address="local") does.'
)

_IN_A_TASK = r"/ray/data/_internal/execution/operators/map_transformer\.py$|/concurrent/futures/thread\.py$"
_FEWEST_STACKS, _LEAST_SHARE, _MOST_NAMED = 10, 0.1, 3


def by_rays_figures(executions: list[Execution]) -> str | None:
    """Ray times each block in its worker, and tells the executor."""
    if not (ended := [execution for execution in executions if execution.totals]):
        return None
    totals = (tuple(map(sum, zip(*own, strict=True))) for own in zip(*(x.totals for x in ended), strict=False))
    parts = []
    for operator, (blocks, seconds) in sorted(
        zip(ended[-1].plan.operators, totals, strict=False), key=lambda pair: -pair[1][1]
    ):
        if seconds and operator["steps"]:
            place = operator["steps"][-1]["place"]
            at = f" at {short_place(*place)}" if place else ""
            parts.append(f"{label_of(operator)}{at} took {words.duration(seconds)} for {words.count(blocks, 'block')}")
    return f"By Ray's own figures, {words.listing(parts[:_MOST_NAMED])}." if parts else None


def by_sampled_stacks(loader: LoaderTrace) -> str | None:
    """Under `attach`. Nothing shows which dataset a task is for, so this is of all that ran meanwhile."""
    capture = loader.capture
    frames = with_packages(capture.frames, capture.libraries)
    is_rays = pl.col("file").str.contains(_IN_A_TASK)
    entry = pl.col("depth").filter(is_rays).min().over("stack")
    own = (
        frames.filter(pl.col("package").is_null() & (pl.col("depth") > entry))
        .sort("depth")
        .unique("stack", keep="last")
    )
    in_ray = frames.filter(pl.col("file").str.contains("/ray/data/"))["stack"].implode()
    others = capture.stacks.filter(~pl.col("process").is_in([x.process for x in capture.loaders]))
    stacks = others.filter(pl.col("stack").is_in(in_ray).any().over("process")).join(own, on="stack")
    if stacks.height < _FEWEST_STACKS:
        return None
    lines = stacks.group_by("file", "line", "function").agg(share=pl.col("weight").sum() / stacks["weight"].sum())
    costliest = lines.filter(pl.col("share") >= _LEAST_SHARE).sort("share", "line", descending=True).head(_MOST_NAMED)
    parts = [
        f"{words.percent(share)} at {short_place(file, line)} in {function}"
        for file, line, function, share in costliest.iter_rows()
    ]
    return f"Of the time that Ray's workers spent in your code, they spent {words.listing(parts)}." if parts else None
