"""Training steps a second on two cores, idle and beside one busy process.

    python benchmarks/contention.py [--steps N] [OVERRIDE ...]

The overrides are those of `cmbnet train`, such as model=unet5. cmbnet as it comes is compared with OMP_NUM_THREADS=1,
and with torch's own two threads. Nothing else should be running.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

from cmbnet.resources import keep_freed_memory, wait_briefly

SHORT = ["trainer=cpu", "skies.train=2", "skies.val=1", "skies.test=2", "trainer.validations=1", "logger=none"]
WARM_UP = 10
CONTENDERS = {
    "cmbnet": ([], {}),
    "one thread": ([], {"OMP_NUM_THREADS": "1"}),
    "plain two threads": (["--plain"], {}),
}


def measure(steps, overrides, *, plain):
    """Steps a second in one run, whose second half has a busy process beside it."""
    if not plain:
        wait_briefly()

    from lightning.pytorch.callbacks import LambdaCallback, TQDMProgressBar

    from cmbnet.cleaners.networks.hybrid import HybridNetwork
    from cmbnet.cli.launch import compose_run
    from cmbnet.training.fit import train

    times, busy = [], []

    def tick(*_):
        times.append(time.perf_counter())
        if len(times) == WARM_UP + steps:
            busy.append(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
        elif len(times) == 2 * (WARM_UP + steps):
            busy[0].kill()

    keep_freed_memory()
    HybridNetwork.divisible = not plain
    run = compose_run([*SHORT, f"model.steps={2 * (WARM_UP + steps)}", *overrides])
    try:
        with tempfile.TemporaryDirectory() as out:
            train(run, out, callbacks=[LambdaCallback(on_train_batch_end=tick), TQDMProgressBar(refresh_rate=0)])
    finally:
        for process in busy:
            process.kill()
            process.wait()
    return [steps / (times[end] - times[end - steps]) for end in (WARM_UP + steps - 1, -1)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--steps", type=int, default=100, help="timed steps of each measurement")
    parser.add_argument("--one", action="store_true", help="measure once, in this process and its environment")
    parser.add_argument("--plain", action="store_true", help="with --one: leave the threads to torch")
    args = parser.parse_args()
    if args.one:
        print(json.dumps(measure(args.steps, args.overrides, plain=args.plain)))
        return

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    unset = {key: value for key, value in os.environ.items() if "OMP_" not in key and "_NUM_THREADS" not in key}
    print(f"{'steps a second':20}{'idle':>8}{'busy':>8}")
    rates = {}
    for name, (flags, environment) in CONTENDERS.items():
        command = [sys.executable, __file__, "--one", *flags, f"--steps={args.steps}", *args.overrides]
        rates[name] = json.loads(subprocess.check_output(command, env=unset | environment))
        print(f"{name:20}{rates[name][0]:8.1f}{rates[name][1]:8.1f}", flush=True)
    ours, *others = rates.values()
    shares = [rate / max(rivals) for rate, *rivals in zip(ours, *others, strict=True)]
    print(f"{'cmbnet over the best':20}{shares[0]:8.2f}{shares[1]:8.2f}")


if __name__ == "__main__":
    main()
