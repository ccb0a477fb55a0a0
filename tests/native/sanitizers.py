import subprocess
from pathlib import Path

import looptrace

PACKAGE = Path(looptrace.__file__).parent
ADDRESS, THREAD = "address,undefined", "thread"
FIXED_ADDRESSES = ["setarch", "--addr-no-randomize"]  # or older sanitizers crash at random on newer kernels


def compile_with(sanitizer, *words, cwd):
    flags = ["-std=c++17", "-g1", "-fPIC", "-pthread", f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"]
    subprocess.run(["g++", *flags, *words, "-ldl"], cwd=cwd, check=True)


def build_library(sanitizer, folder):
    sources = sorted((PACKAGE / "libraries" / "dali" / "native").glob("*.cpp"))
    compile_with(sanitizer, "-shared", "-fvisibility=hidden", *sources, "-o", "libdali_threads.so", cwd=folder)
    return folder / "libdali_threads.so"


def preloading(sanitizer):
    """An `env` command for a Python that is to load sanitized code. The runtime looks for libstdc++ as it starts."""
    libraries = ({ADDRESS: "libasan.so", THREAD: "libtsan.so"}[sanitizer], "libstdc++.so")
    paths = (subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip() for name in libraries)
    return [
        *FIXED_ADDRESSES,
        "env",
        f"LD_PRELOAD={':'.join(paths)}",
        "ASAN_OPTIONS=detect_leaks=0 protect_shadow_gap=0",  # Python frees little at exit; CUDA maps into the gap
        "TSAN_OPTIONS=ignore_noninstrumented_modules=1",
    ]
