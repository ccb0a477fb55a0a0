"""The probe for DALI's pipelines. Importing each of these modules adds its hooks to the probe."""

from looptrace.libraries.dali.probe import iterators, pipeline, sources, threads
from looptrace.libraries.dali.probe.state import MODULE, probe
from looptrace.probes.inside.threads import watch_threads

__all__ = ["iterators", "pipeline", "probe", "sources", "threads"]

probe.on_import(MODULE)(watch_threads)
