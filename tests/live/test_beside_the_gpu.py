import subprocess

import pytest
from running import SCRIPTS, traced, untraced

pytestmark = pytest.mark.needs("torch", "gcc")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    subprocess.run(["gcc", "-shared", "-fPIC", SCRIPTS / "nvml.c", "-o", folder / "libnvidia-ml.so.1"], check=True)
    visible = "0,GPU-7f0000000002,3"
    return traced("profiled.py", cwd=folder, env={"LD_LIBRARY_PATH": str(folder), "CUDA_VISIBLE_DEVICES": visible})


def test_torchs_profiler_and_ours_do_not_disturb_each_other(run, tmp_path):
    assert run.said["counts"]["aten::bmm"] == 6
    assert run.said["counts"] == untraced("profiled.py", cwd=tmp_path).said["counts"]
    assert len(run.events("sample")) == 24


def test_where_the_job_names_no_gpu_those_that_it_can_see_are_shown(run):
    assert run.capture.readings.filter(gauge="gpu_busy").select("name", "value").rows() == [
        ("GPU 0", 30),
        ("GPU 2", 32),
    ]


def test_the_job_itself_touches_neither_nvml_nor_cuda(run):
    assert (run.said["has_nvml"], run.said["cuda"]) == (False, False)
