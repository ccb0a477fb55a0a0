"""The C++ library under the sanitizers, in a real DALI job that has their runtime preloaded."""

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from running import SCRIPTS, execute, succeeded
from sanitizers import ADDRESS, PACKAGE, THREAD, build_library, preloading

pytestmark = [pytest.mark.slow, pytest.mark.needs("g++", "setarch", "nvidia.dali")]


@pytest.fixture(scope="module", params=[ADDRESS, THREAD])
def sanitizer(request):
    return request.param


@pytest.fixture(scope="module")
def sanitized_copy(sanitizer, tmp_path_factory):
    package = tmp_path_factory.mktemp("sanitized") / "looptrace"
    shutil.copytree(PACKAGE, package, ignore=shutil.ignore_patterns("*.so"))
    build_library(sanitizer, package / "libraries" / "dali" / "native")
    return package


def under(sanitizer):
    """The runtime's dlopen forgets where DALI keeps its decoder."""
    decoder = Path(find_spec("nvidia.dali").origin).parents[1] / "nvimgcodec"
    return [*preloading(sanitizer), f"LD_LIBRARY_PATH={decoder}"]


@pytest.mark.parametrize("new_pool", ["0", "1"], ids=["old pool", "new pool"])
def test_a_real_pipeline_is_recorded_and_nothing_is_found(sanitizer, sanitized_copy, new_pool, tmp_path):
    job = [*under(sanitizer), sys.executable, SCRIPTS / "operators.py"]
    variables = {"PYTHONPATH": str(sanitized_copy.parent), "DALI_USE_NEW_THREAD_POOL": new_pool}
    run = succeeded(execute([sys.executable, "-m", "looptrace", "run", "-o", "run", "--", *job], tmp_path, variables))
    assert "Sanitizer" not in run.stderr
    for executor in ("dynamic", "legacy", "synchronous"):
        assert run.summary_of(executor)["dali_threads"]["level"] == "full"
        assert run.spans(executor, "decode").height >= 20 and run.spans(executor, "operator_task").height >= 40
