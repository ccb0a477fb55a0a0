"""A run's profile and summary, made in this process. Nothing is saved, so stored runs stay as they are."""

from looptrace.format import layout
from looptrace.profile import store
from looptrace.profile.job import merge
from looptrace.reduce.rank import MOST_RECORDS
from looptrace.reduce.shares import open_alone, reduce_captures
from looptrace.summary.job import summarize


def job_of(folder, edit=lambda capture: capture, most_records=MOST_RECORDS):
    """`edit` may change each rank's tables before they are reduced."""
    parts = []
    for launch in map(open_alone, layout.launcher_folders(folder)):
        profile = reduce_captures(launch, (edit(launch.read([rank], most_records)) for rank in launch.ranks))
        parts.append(store.decoded(store.encoded(profile), profile.launch.name))
    return merge(parts, [])


def summarized(folder, edit=lambda capture: capture, most_records=MOST_RECORDS):
    return summarize(job_of(folder, edit, most_records))
