"""Inspecting a dataset is bounded, and leaves no trace."""

import pickle
import random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from looptrace.probes.dataset_state.fingerprint import SampleHashes
from looptrace.probes.dataset_state.snapshot import Inspector

nests = st.recursive(
    st.none() | st.integers() | st.text() | st.binary() | st.floats(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.integers(), inner),
)


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@given(nests)
def test_any_nest_of_values_is_left_as_it_was(content):
    dataset = Holder(content=content, rng=random.Random(0), noise=np.random.default_rng(0))
    before = pickle.dumps(dataset), random.getstate()
    first = Inspector().snapshot(dataset)
    assert (pickle.dumps(dataset), random.getstate()) == before
    assert first == Inspector().snapshot(dataset)


def test_the_walk_is_bounded_whatever_the_size():
    wide = Holder(rows=[Holder(number=n) for n in range(50_000)], index={str(n): n for n in range(50_000)})
    bushy = Holder(number=0)
    for _ in range(8):
        bushy = Holder(**{f"child{n}": Holder(inner=bushy, **dict.fromkeys("abcdefgh", n)) for n in range(60)})
    assert list(Inspector().snapshot(wide)["scalars"]) == ["dataset.rows[0].number"]
    assert 0 < len(Inspector().snapshot(bushy)["scalars"]) <= 400


def test_only_sizes_and_hashes_are_kept():
    secret = "patient 4711 has a fracture"
    hashes = SampleHashes()
    hashes.add([secret, {"text": secret}])
    assert "4711" not in repr([Inspector().snapshot(Holder(text=secret, rows={secret: secret})), hashes.take()])


def test_only_a_streams_first_samples_are_hashed():
    hashes = SampleHashes()
    hashes.add(list(range(10_000)))
    assert 0 < len(hashes.take()) <= 256
