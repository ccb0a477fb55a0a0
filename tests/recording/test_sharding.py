"""What counts as evidence that a stream divides itself among workers."""

import itertools
import random

import pytest

from looptrace.libraries.pytorch.probe.sharding import shards_itself

pytestmark = pytest.mark.needs("torch")


def own_part(items):
    from torch.utils.data import get_worker_info

    worker = get_worker_info()
    return itertools.islice(items, worker.id, None, worker.num_workers)


class Whole:
    def __iter__(self):
        return iter(range(9))

    def never_called(self):
        return own_part(self)


class Seeded:
    def __iter__(self):
        from torch.utils.data import get_worker_info

        return (random.Random(get_worker_info().id).random() for _ in range(9))


class Sharded(Whole):
    def __iter__(self):
        return self.files()

    def files(self):
        return own_part(super().__iter__())


class Wrapping:
    def __init__(self, inner):
        self.inner = inner

    def __iter__(self):
        yield from self.inner


class Place:
    @classmethod
    def detect(cls):
        return (worker := which_worker()).id, worker.num_workers


def get_worker_info():
    """Stands for torch's, which a module may import under another name."""


which_worker = get_worker_info


def test_a_stream_may_ask_under_another_name_and_in_a_class_method():
    def share(items):
        first, step = Place.detect()
        return items[first::step]

    assert shards_itself(Whole(), share)


def test_the_users_own_streams():
    streams = Whole(), Seeded(), Wrapping(Whole()), Sharded(), Wrapping(Sharded())
    assert [shards_itself(stream, None) for stream in streams] == [False, False, False, True, True]
    assert shards_itself(Whole(), lambda _: own_part([]))


def test_a_seed_that_is_made_from_the_number_of_workers_is_no_evidence():
    from torch.utils.data import get_worker_info

    def seeds(number):
        random.seed((3 * get_worker_info().num_workers + number) % 2**32)

    def seeds_and_filters(number):
        random.seed(number)
        get_worker_info().dataset.rows = [row for row in range(9) if row % get_worker_info().num_workers == number]

    def seeds_and_strides(number):
        random.seed(number)
        get_worker_info().dataset.rows = range(number, 9, get_worker_info().num_workers)

    found = [shards_itself(Whole(), start) for start in (seeds, seeds_and_filters, seeds_and_strides)]
    assert found == [False, True, True]


@pytest.mark.needs("datasets", "webdataset")
def test_libraries_streams():
    import datasets
    import webdataset
    from torch.utils.data.datapipes.iter import IterableWrapper

    pipe = IterableWrapper(range(9))
    assert shards_itself(datasets.Dataset.from_dict({"a": [1, 2]}).to_iterable_dataset(2), None)
    assert shards_itself(webdataset.WebDataset(["a.tar", "b.tar"], shardshuffle=False), None)
    assert shards_itself(pipe.sharding_filter().shuffle(), None) and not shards_itself(pipe.shuffle(), None)
