"""How near are the predictions for Ray Data's settings to untraced reruns? Run it with the Python of `make test-ray`.

Each run starts a cluster of its own, so that all of them pay for starting Ray's workers. Sleeps stand in for the work.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

# For each dataset: the setting, its value in the traced run, and the value that is predicted and rerun.
CASES = {"tasks": ("concurrency", 1, 3), "actors": ("concurrency", 1, 3), "blocks": ("override_num_blocks", 1, 16)}
ROWS, EPOCHS, BATCH_SIZE = 400, 3, 10
# Ray asks cloud metadata addresses whatever it is told.
ONLY_LOOPBACK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def parse(batch: dict[str, Any]) -> dict[str, Any]:
    time.sleep(0.02 * len(batch["id"]))
    return batch


class Embed:
    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        return parse(batch)


def train(case: str, value: int) -> None:
    """Prints its samples a second."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("Start Ray in a network namespace with only loopback.")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    with tempfile.TemporaryDirectory() as scratch:
        local = {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "_temp_dir": scratch}
        ray.init("local", num_cpus=4, object_store_memory=100_000_000, log_to_driver=False, **local)
        rows = ray.data.range(ROWS, override_num_blocks=value if case == "blocks" else 20)
        pools = {"tasks": ray.data.TaskPoolStrategy(size=value), "actors": ray.data.ActorPoolStrategy(size=value)}
        rows = rows.map_batches(Embed if case == "actors" else parse, batch_size=BATCH_SIZE, compute=pools.get(case))
        began = time.monotonic()
        for _ in range(EPOCHS):
            for _batch in rows.iter_batches(batch_size=BATCH_SIZE):
                time.sleep(0.04)
        print(ROWS * EPOCHS / (time.monotonic() - began))
        ray.shutdown()


def last_line(*arguments: object) -> str:
    return output(*arguments).splitlines()[-1]


def output(*arguments: object) -> str:
    command = [*ONLY_LOOPBACK, sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def judge(case: str, run: Path) -> None:
    setting, before, after = CASES[case]
    traced = float(last_line("-m", "looptrace", "run", "-o", run, __file__, "--train", case, before))
    answer = json.loads(output("-m", "looptrace", "predict", run, "--set", f"{setting}={after}", "--json"))
    predicted = answer["predictions"][0]["samples_per_second"]
    rerun = float(last_line(__file__, "--train", case, after))
    rates = f"{traced:.1f} | {predicted:.1f} | {rerun:.1f} | {predicted / rerun - 1:+.0%}"
    print(f"| {case} | {setting} from {before} to {after} | {rates} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--train"]:
        train(sys.argv[2], int(sys.argv[3]))
    else:
        print("| Dataset | Change | Samples/s | Predicted | Rerun | Error |\n|---|---|--:|--:|--:|--:|")
        for name in sys.argv[1:] or CASES:
            judge(name, Path("looptrace-runs", f"ray-{name}"))
