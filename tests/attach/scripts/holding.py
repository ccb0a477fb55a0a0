"""Holds objects of every layout that an iterator's attributes may have, in a frame that then stays put."""

import itertools
import time


class Few:
    def __init__(self, number):
        self.number, self.flag, self.items = number, True, [1, -2, 3]


class Many:
    """Too many attributes to share their names with other instances."""

    def __init__(self):
        for number in range(60):
            setattr(self, f"field_{number}", 1000 + number)


class Wanted:
    def __iter__(self):
        return self

    def __next__(self):
        return 0


class Fetcher:
    def __init__(self):
        self.iterators = [Wanted()]


def progress(batches):
    yield from batches


def hold(captured):
    few, with_a_dict, many, pair = Few(2**40 + 5), Few(-7), Many(), (Few(0), "text")
    vars(with_a_dict)
    del many.field_3
    for _ in enumerate(progress(zip(itertools.islice(Wanted(), None), itertools.count()))):
        print("holding", flush=True)
        time.sleep(1000)
    return few, pair, [captured for _ in pair], lambda: captured


FETCHER = Fetcher()
hold(11)
