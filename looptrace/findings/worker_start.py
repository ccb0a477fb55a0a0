"""Words on a worker's start, which a cause and a cost share."""

from looptrace import words
from looptrace.packages import short_place
from looptrace.profile.evidence import FirstUse
from looptrace.profile.loader import LoaderProfile


def where_it_goes(first_use: FirstUse | None) -> str:
    """A sentence with the user's line and its caller, if the stacks showed them."""
    places = (first_use.line, first_use.caller) if first_use else ()
    names = [short_place(*place) for place in places if place]
    return words.when(names, f" Most of that goes to {', called from '.join(names)}.")


def why_slow_to_start(loader: LoaderProfile) -> tuple[str, str]:
    """A sentence on where a worker's start goes, if one part stands out, and the remedy."""
    init, ready, lazy = loader.worker_inits.mean, loader.worker_starts.mean, loader.lazy_starts.mean
    if lazy > ready:
        lines = where_it_goes(loader.first_use)
        remedy = "Whatever can be opened or built once in the main process shortens each start."
        return f" A worker's first batch takes {words.duration(lazy)} longer than its others.{lines}", remedy
    if init > ready / 2:
        hook = loader.phrases["init"]
        return f" {hook} takes {words.duration(init)} of it.", f"Doing less in {hook} shortens each start."
    if (method := loader.start_method) in ("spawn", "forkserver"):
        why = f" Under {method}, each worker imports the script again and unpickles the {loader.phrases['dataset']}."
        return why, f"Each start is shorter with {loader.phrases['fork']}, where that is safe, or fewer imports."
    return "", "Longer epochs, or fewer workers, spend less on it."
