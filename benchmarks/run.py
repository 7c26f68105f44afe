"""Run every timing benchmark, one after another. Keep the machine otherwise idle.

python benchmarks/run.py [OPTION ...]

The options are for accuracy.py.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import torch


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    _, for_accuracy = parser.parse_known_args()
    jobs = [["simulate.py"], ["simulate.py", "--fields", "QU", "--skies", "4", "--plain-skies", "2"]]
    jobs += [["train_step.py", "--only", "speed"], ["commands.py"], ["against_broom.py"]]
    jobs += [["reconstruct.py", "--nside", str(nside), "--maps", "100"] for nside in (64, 512, 2048)]
    jobs += [["predict_planck.py"], ["accuracy.py", *for_accuracy], ["calibration.py", "time"], ["contention.py"]]
    if torch.cuda.is_available():
        jobs += [["train_step.py", "--device", "cuda", "--only", "speed"]]
    jobs += [["gpu.py"]]
    failed = []
    for script, *options in jobs:
        print(f"\n== {' '.join([script, *options])}", flush=True)
        if subprocess.run([sys.executable, Path(__file__).with_name(script), *options]).returncode:
            failed.append(script)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
