"""A function or an iterable that the user points out, with `--watch` or `looptrace.watch`."""

from looptrace.plugins import Library

LIBRARY = Library(probes={"--watch": (".by_name",)}, kind="watched")
