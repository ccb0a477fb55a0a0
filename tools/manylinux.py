"""Builds one manylinux wheel, for every CPython from 3.10, with both native parts inside.

A library runs only on a glibc as new as the one that it was linked against. So this uses conda-forge's GCC with the
glibc that torch's wheels need, which it fetches with micromamba, and auditwheel checks the result. It must be GCC,
because DALI passes us libstdc++'s std::function.
"""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLCHAIN = ROOT / ".venv-toolchain"
GLIBC, MACHINE = "2.28", platform.machine()
NATIVE_PARTS = {
    "looptrace/libraries/dali/native/libdali_threads.abi3.so",
    "looptrace/record/native/_recorder.abi3.so",
}


def compiler() -> Path:
    path = TOOLCHAIN / "bin" / f"{MACHINE}-conda-linux-gnu-g++"
    if not path.exists():
        if not shutil.which("micromamba"):
            sys.exit("Building the wheel needs micromamba on PATH, to fetch a compiler for an old glibc.")
        target = "linux-64" if MACHINE == "x86_64" else f"linux-{MACHINE}"
        packages = [f"gxx_{target}=12", f"sysroot_{target}={GLIBC}"]
        subprocess.run(["micromamba", "create", "-yq", "-p", TOOLCHAIN, "-c", "conda-forge", *packages], check=True)
    # These would have each library look for libstdc++ in the toolchain's folder, on every machine that installs it.
    for specs in TOOLCHAIN.glob("lib/gcc/*/*/specs"):
        specs.unlink()
    return path


def build(folder: Path) -> Path:
    """From an sdist, so that nothing built earlier gets in."""
    gcc = str(compiler())
    link = f"{gcc} -shared -s"  # Python's own link flags may name its folder, too.
    tools = {"CC": gcc, "CXX": gcc, "LDSHARED": link, "LDCXXSHARED": link}
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], env=os.environ | tools, check=True)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        # setuptools goes on without a part that does not compile, as an install with no compiler must.
        if missing := NATIVE_PARTS - set(archive.namelist()):
            sys.exit(f"The wheel lacks {' and '.join(sorted(missing))}. The compiler's errors are above.")
    return wheel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the folder for the wheel")
    output = parser.parse_args().output
    with tempfile.TemporaryDirectory() as scratch:
        policy = ["--plat", f"manylinux_{GLIBC.replace('.', '_')}_{MACHINE}", "--only-plat"]
        repair = [sys.executable, "-m", "auditwheel", "repair", *policy, "--wheel-dir", output, build(Path(scratch))]
        beside_python = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])  # for patchelf
        subprocess.run(repair, env=os.environ | {"PATH": beside_python}, check=True)


if __name__ == "__main__":
    main()
