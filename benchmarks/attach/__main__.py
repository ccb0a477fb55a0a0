"""Does `looptrace attach` agree with `looptrace run`, what does it cost, and does killing it harm the job?

python benchmarks/attach agreement 4000-4009 real    # generated programs by seed; real ones by name, or all
python benchmarks/attach cost
python benchmarks/attach kills
"""

import argparse
import tempfile
from pathlib import Path

import agreement
import harmless


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("agreement", "cost", "kills"))
    parser.add_argument("programs", nargs="*", help="a seed, FIRST-LAST, a real program's name, or `real` for them all")
    parser.add_argument("--seconds", type=float, default=20, help="for which each job is watched, and traced")
    parser.add_argument("--keep", type=Path, help="a folder for the runs. Those that it holds are only reported again")
    parser.add_argument("--kills", type=int, default=200)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        if options.what == "agreement":
            agreement.judge(options.programs or ["real"], options.seconds, folder)
        elif options.what == "cost":
            harmless.measure_cost(options.seconds, folder)
        else:
            harmless.kill_often(options.kills, folder)


if __name__ == "__main__":
    main()
