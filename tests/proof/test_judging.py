"""Which edits pass as the same data. benchmarks/same_data tries many more, on real libraries."""

import dataclasses
import functools
import random
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from in_children import of_a_stream, of_samples, picture

from looptrace.experiments.same_data.closeness import differ_by_rounding, typical_difference
from looptrace.experiments.same_data.indexed import judge_indexed
from looptrace.experiments.same_data.outcome import worst
from looptrace.experiments.same_data.streams import judge_stream
from looptrace.probes.data_check.fields import fingerprints

ROWS = np.random.default_rng(0).normal(size=(16, 40)).astype(np.float32)


def outcome_of(judgement):
    return worst([*judgement.checks.values(), *judgement.fields.values()])


def judged(before, after, **options):
    return outcome_of(judge_indexed(of_samples(before, **options), of_samples(after, **options)))


def flipped(image):
    return image[:, ::-1] if random.random() < 0.5 else image


def grain(image, seed):
    return (image + np.random.default_rng(seed).integers(-1, 2, image.shape)).astype(np.uint8)


@pytest.fixture(scope="module")
def pictures():
    return of_samples(lambda n: flipped(picture(n)), count=6)


@pytest.mark.parametrize(
    ("edit", "result"),
    [
        (lambda n: flipped(np.asfortranarray(picture(n))), "identical"),
        (lambda n: flipped(grain(picture(n), n)), "close"),
        (lambda n: flipped(picture(n)[..., ::-1]), "different"),
        (lambda n: flipped(picture(n).transpose(1, 0, 2)), "different"),
        (lambda n: flipped(picture(n) + 3), "different"),
        (lambda n: flipped(np.roll(picture(n), 1, axis=0)), "different"),
        (lambda n: flipped(picture(n + (n == 4))), "different"),
        (lambda n: flipped(picture(n)).astype(np.float32), "different"),
        (lambda n: picture(n), "different"),
        (functools.cache(lambda n: flipped(picture(n))), "different"),
    ],
)
def test_pictures(pictures, edit, result):
    assert outcome_of(judge_indexed(pictures, of_samples(edit, count=6))).result == result


def test_a_crop_of_a_smaller_decode_is_the_same_crop():
    def cropped(index, step, channels=slice(None)):
        image = picture(index, 256)[step // 2 :: step, step // 2 :: step, channels]
        top, left = (random.randint(0, len(image) // 2) for _ in range(2))
        return image[top:, left:][: len(image) // 2 : 4 // step, : len(image) // 2 : 4 // step]

    full = of_samples(lambda n: cropped(n, 1), count=4)
    assert outcome_of(judge_indexed(full, of_samples(lambda n: cropped(n, 2), count=4))).result == "close"
    swapped = of_samples(lambda n: cropped(n, 2, slice(None, None, -1)), count=4)
    assert outcome_of(judge_indexed(full, swapped)).result == "different"


def test_a_mild_augmentation_that_is_dropped_does_not_pass_for_decoding():
    assert not judged(lambda n: flipped(grain(picture(n), random.random() > 2)), lambda n: flipped(picture(n))).passes


def test_the_first_index_and_the_field_are_named():
    before, after = (of_samples(lambda n, wrong=wrong: {"x": ROWS[n], "y": n + (n in wrong)}) for wrong in ((), (9, 5)))
    fields = judge_indexed(before, after).fields
    assert (fields["batch['x']"].result, fields["batch['y']"].result, fields["batch['y']"].index) == (
        "identical",
        "different",
        5,
    )


def test_one_pixel_of_a_mask_counts():
    def mask(index, corner):
        (labels := picture(index, 16)[..., 0].repeat(4, 0).repeat(4, 1) // 8)[0, 0] = corner
        return labels

    assert judged(lambda n: mask(n, 0), lambda n: mask(n, 1)).result == "different"


def test_an_original_that_does_not_agree_with_itself_proves_nothing():
    def load(index):
        return {"x": ROWS[index] + time.monotonic_ns() % 9973, "y": index}

    fields = judge_indexed(of_samples(load), of_samples(load)).fields
    assert fields["batch['y']"].result == "identical" and fields["batch['x']"].result == "unknown"
    assert "does not agree with itself" in fields["batch['x']"].reason


def test_every_kind_of_generator_is_seeded():
    def dataset():
        held = np.random.default_rng(), np.random.RandomState(), random.Random()
        return lambda _: [
            each.random() for each in (*held, random, np.random, np.random.default_rng(), random.Random())
        ]

    assert judged(dataset(), dataset()).result == "identical"


def test_what_a_dataset_draws_from_its_own_seed_may_be_drawn_ahead():
    def draw(index):
        random.seed(index)
        np.random.seed(index)
        return random.randint(0, 999), int(np.random.randint(999)), random.Random(index).randint(0, 999)

    states = random.getstate(), np.random.get_state()
    ahead = list(map(draw, range(12)))
    random.setstate(states[0]), np.random.set_state(states[1])
    assert judged(draw, lambda n: ahead[n]).result == "identical"


@pytest.mark.parametrize(("spread", "passes"), [(0.1, True), (0.13, False)])
def test_noise_from_another_generator_must_be_as_strong(spread, passes):
    def looped(index):
        return np.array([value + random.gauss(0, 0.1) for value in ROWS[index].tolist()])

    assert judged(looped, lambda n: ROWS[n] + np.random.normal(0, spread, 40), count=16).passes == passes


def test_what_cannot_be_read_or_loaded_is_unknown():
    assert "cannot read" in judged(lambda n: (n, object()), lambda n: (n, object())).reason
    broken = judged(lambda n: n, lambda n: {}[f"secret {n}"])
    assert (
        broken.result == "unknown" and "KeyError at test_judging.py" in broken.reason and "secret" not in broken.reason
    )


def batched(indices):
    return [list(map(int, indices[start : start + 8])) for start in range(0, len(indices), 8)]


@pytest.mark.parametrize(
    ("sampler", "result"),
    [
        (lambda: batched(np.random.permutation(256)), "identical"),
        (lambda: batched(random.sample(range(256), 256)), "close"),
        (lambda: batched(range(256)), "different"),
        (lambda: batched(np.random.default_rng(0).permutation(256)), "different"),
        (lambda: batched(np.random.randint(0, 256, 256)), "different"),
        (lambda: batched(np.random.permutation(256))[1:], "different"),
        (lambda: random.sample(batched(range(256)), 32), "different"),
    ],
)
def test_samplers(sampler, result):
    before = of_samples(int, 256, lambda: batched(np.random.permutation(256)))
    assert outcome_of(judge_indexed(before, of_samples(int, 256, sampler))).result == result


def records(numbers):
    return ((flipped(picture(number, 8)), number % 2) for number in numbers)


@pytest.mark.parametrize(
    ("share", "workers", "result"),
    [
        (lambda n, count: range(n, 600, count), 3, "identical"),
        (lambda n, count: range(600), 2, "different"),
        (lambda n, count: range(0, 600, count), 2, "different"),
        (lambda n, count: range(n, 590, count), 1, "different"),
        (lambda n, count: [*range(599), 601], 1, "different"),
        (lambda n, count: (random.sample(range(600), 600) if count > 1 else range(600))[n::count], 2, "different"),
    ],
)
def test_streams_across_workers(share, workers, result):
    before = of_a_stream(lambda n, count: records(range(n, 600, count)))
    after = of_a_stream(lambda n, count: records(share(n, count)), workers)
    assert outcome_of(judge_stream(before, after, ({}, {}), False)).result == result


def test_a_stream_may_shuffle_another_way_but_not_stop_shuffling():
    before = of_a_stream(lambda *_: ROWS[np.random.permutation(16)])
    others = of_a_stream(lambda *_: ROWS[random.sample(range(16), 16)]), of_a_stream(lambda *_: ROWS)
    assert [outcome_of(judge_stream(before, x, ({}, {}), False)).result for x in others] == ["close", "different"]


def test_containers_do_not_count_but_their_contents_do():
    @dataclasses.dataclass
    class Sample:
        ids: list
        text: str

    plain = fingerprints({"text": "a", "ids": np.array([1, 2])})
    assert fingerprints(Sample([1, 2], "a")) == plain != fingerprints(Sample([2, 1], "a"))
    many = [[np.array(n + (n == last)) for n in range(300)] for last in (None, 299)]
    assert fingerprints(many[0]) != fingerprints(many[1]) and len(fingerprints(many[0])) < 200


@given(st.integers(1, 3000), st.integers(0, 2**32 - 1), st.sampled_from([1e-3, 1.0, 1e4]))
def test_rounding_is_told_from_a_change_of_one_value(size, seed, scale):
    random = np.random.default_rng(seed)
    values = (scale * random.normal(size=size)).astype(np.float32) + np.float32(0.1 * scale)
    changed = values.copy()
    changed[random.integers(size)] += 0.5 * scale
    a, rounded, b = (fingerprints(each)["batch"] for each in (values, np.nextafter(values, np.inf), changed))
    assert differ_by_rounding(a, rounded) and not differ_by_rounding(a, b)
    assert typical_difference(a, b) == pytest.approx(0.5 * scale / size**0.5, rel=0.6)
