"""What the scripts share: a small cluster of their own, and a way to tell the test what they saw."""

import contextlib
import json
import logging
import os
import socket
import tempfile


@contextlib.contextmanager
def local_cluster(cpus):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("Ray asks cloud metadata addresses, so start it in a network namespace with only loopback.")
    # Ray's workers are otherwise so nice that anything else on the machine starves them.
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_worker_niceness": "0", "GLOO_SOCKET_IFNAME": "lo"}
    import ray

    with tempfile.TemporaryDirectory() as scratch:  # pytest's folders have paths too long for a socket
        local = {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "_temp_dir": scratch}
        ray.init("local", num_cpus=cpus, object_store_memory=100_000_000, log_to_driver=False, **local)
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        try:
            yield
        finally:
            ray.shutdown()


def tell(**facts):
    print(json.dumps(facts), flush=True)
