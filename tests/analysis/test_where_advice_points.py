"""What the page draws beside a finding or a suggestion agrees with it."""

import pytest
from constructed import run_of, steady


@pytest.mark.parametrize("workers", [1, 4])
def test_stragglers_point_at_the_costliest_wait_and_not_at_the_first_or_the_longest_load(tmp_path, workers):
    """Sample 0 is the slowest. Sample 200 is next, but most of it passes during a long step."""
    slow = {0: 1000, 200: 300, 400: 200, 600: 260, 800: 200}
    costs = {"blocked": lambda index: slow.get(index, 0.1), "step": lambda batch: 200 if batch == 49 else 4}
    run = run_of(tmp_path, workers=workers, batches=250, **costs)
    found, batch = run.measured().slow_fetches, run.trace().delivered.row(150, named=True)
    assert found.window == (batch["fetch_start"], batch["wait_end"])
    assert (found.count, found.indices) == (4, [200, 600, 400])


def test_the_curve_passes_through_the_advice(tmp_path):
    costs = {"workers": 1, "epochs": 6, "batches": 16, "start_up": 400, "blocked": steady(8), "step": steady(2)}
    [loader] = run_of(tmp_path, **costs).loaders()
    best, [curve] = loader["suggestions"][0], loader["curves"]
    assert best["settings"]["persistent_workers"] and "persistent_workers=True" in curve["advised"]["label"]
    alone, advised = ({x["value"]: x["gain"] for x in line["points"]} for line in (curve, curve["advised"]))
    workers = best["settings"]["num_workers"]
    assert advised[workers] == pytest.approx(best["gain"]) and best["gain"] > 1.5 * alone[workers]
