"""Inspecting a dataset is bounded, and leaves no trace."""

import pickle
import random
from collections import deque

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from looptrace.probes.checksums import checksum
from looptrace.probes.dataset_state.fingerprint import SampleHashes
from looptrace.probes.dataset_state.mutation import MutationWatch
from looptrace.probes.dataset_state.snapshot import Inspector
from looptrace.probes.dataset_state.stored import identity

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


@given(nests)
def test_taking_checksums_leaves_any_nest_of_values_as_it_was(content):
    dataset = Holder(rows=[content] * 20, images=np.ones((20, 2)))
    before, sight = pickle.dumps(dataset), Inspector().look(dataset)
    assert (identity(sight), checksum(content)) == (identity(sight), checksum(content))
    assert MutationWatch(sight, dataset, 0, print, in_worker=False).suspects == []
    assert pickle.dumps(dataset) == before


def test_datasets_have_one_identity_only_if_all_that_they_hold_was_seen_to_be_the_same():
    def of(**attributes):
        return identity(Inspector().look(Holder(**attributes)))

    paths = [f"{n}.jpg" for n in range(100)]
    assert of(paths=paths) == of(paths=paths.copy()) is not None
    assert len({of(paths=paths[::2]), of(paths=paths[1::2]), of(paths=paths[::2], rank=1)}) == 3
    assert of(paths=paths, table=deque([1])) is None


@pytest.mark.needs("torch")
def test_a_tensor_is_read_with_no_operation_and_can_still_be_resized():
    import torch

    tensor = torch.arange(24.0).reshape(4, 6).to(torch.bfloat16)
    view, copy = tensor.T[::2], tensor.T[::2].clone()
    unreadable = tensor.to_sparse(), tensor.to("meta"), torch.nn.Parameter(tensor)
    with torch.profiler.profile() as profile:
        assert checksum(view) == checksum(copy) != checksum(tensor)
        assert list(map(checksum, unreadable)) == [None] * 3
    assert [event.name for event in profile.events() if event.name.startswith("aten::")] == []
    tensor.resize_(1000)
