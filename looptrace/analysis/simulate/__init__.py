"""The replay: a deterministic simulation of the recorded batches, under the recorded settings or any others."""

from looptrace.analysis.simulate.replay import Replay, replays_of

__all__ = ["Replay", "replays_of"]
