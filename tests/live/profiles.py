"""A run's profile and summary, made in this process. Nothing is saved, so stored runs stay as they are."""

from looptrace.format import layout
from looptrace.profile import store
from looptrace.profile.job import merge
from looptrace.profile.launch import Cluster
from looptrace.read import Recording
from looptrace.read.recording import open_launches
from looptrace.reduce.rank import MOST_RECORDS, profile_launch, profile_rank
from looptrace.summary.job import summarize


def job_of(folder, edit=lambda capture: capture, most_records=MOST_RECORDS):
    """`edit` may change each rank's tables before they are reduced."""
    parts = []
    for launch in open_launches(folder, layout.launcher_folders(folder))[0]:
        alone = Recording(folder, [launch], Cluster([launch.facts]), [])
        ranks = [profile_rank(alone, edit(alone.read([rank], most_records))) for rank in alone.ranks]
        parts.append(store.decoded(store.encoded(profile_launch(alone, ranks)), launch.facts.name))
    return merge(parts, [])


def summarized(folder, edit=lambda capture: capture, most_records=MOST_RECORDS):
    return summarize(job_of(folder, edit, most_records))
