"""Loading that the loop does itself, between its calls to a loader that it feeds by hand."""

import polars as pl

from looptrace.analysis.changes import Cut
from looptrace.analysis.hotspots import cut_of
from looptrace.model.trace import LENGTH, LoaderTrace, memoised, seconds_in


@memoised
def feeding_in_the_step(loader: LoaderTrace) -> Cut:
    """The part of the step spent in the function that feeds, on its way to the call that does."""
    stacks = loader.stacks.filter(pl.col("stage") == "step")
    is_feeding = pl.lit(False)
    for note in loader.noted("fed-by-hand"):
        is_its_function = (pl.col("file") == note["file"]) & (pl.col("first_line") == note["first_line"])
        is_feeding |= is_its_function & pl.col("line").is_between(note["from_line"], note["line"])
    feeding = loader.capture.frames.filter(is_feeding)["stack"].implode()
    return cut_of("step", stacks.filter(pl.col("stack").is_in(feeding)), stacks)


def seconds_feeding(loader: LoaderTrace) -> float:
    cut, cpu = feeding_in_the_step(loader), pl.col("cpu")
    return seconds_in(loader.of_kind("step"), cut.cpu * cpu + cut.blocked * (LENGTH - cpu))
