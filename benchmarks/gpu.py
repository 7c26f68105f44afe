"""The paper's training at full size: the time of a batch with the real loader, and how much of it is the loader's.

    python benchmarks/gpu.py [--compile] [--profile]

It times the loader alone and then, on a GPU, training with the loader and on one batch that stays on the device. The
store holds few skies and so stays in the page cache: a slow disk would add to the time.
"""

import argparse
import resource
import tempfile
import time
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

import lightning
import torch
import yaml

from cmbnet.cleaners.networks.images import Images
from cmbnet.instrument.files import load_instrument
from cmbnet.resources import describe_cpu, keep_freed_memory, threads
from cmbnet.settings import CONF
from cmbnet.training.fit import train
from cmbnet.training.settings import Run

STEPS, TARGET_MINUTES = 10_000, 30
WARM_UP = 10  # batches in which cuDNN tries its algorithms and the buffers are allocated


class Measured(Exception):
    """Ends the run before it validates and saves."""


class Stopwatch(lightning.Callback):
    def __init__(self, batches, profile):
        self.batches, self.profile = batches, profile

    def on_train_batch_end(self, trainer, module, loss, batch, index):
        if trainer.global_step == WARM_UP:
            self.start = now()
        if trainer.global_step == WARM_UP + self.batches:
            loaded = now()
            for _ in range(self.batches):
                module.training_step(batch, index)
            streamed, resident = ((b - a) / self.batches for a, b in ((self.start, loaded), (loaded, now())))
            print(f"\n{describe('training', streamed)}\n{describe('training on one batch', resident)}")
            print(f"the loader's share: {max(1 - resident / streamed, 0):.0%}", flush=True)
            if self.profile:
                with torch.profiler.profile() as profiler:
                    module.training_step(batch, index)
                    now()
                print(profiler.key_averages().table("self_device_time_total", row_limit=30, max_name_column_width=70))
            raise Measured


def now():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def describe(what, seconds):
    return f"{what}: {seconds:.3f} s a batch, so {seconds * STEPS / 60:.0f} minutes for {STEPS:,} batches"


def paper_run(args):
    """`experiment=paper` on a few skies of the built-in Galaxy, which needs no download."""
    model = yaml.safe_load((CONF / "model" / "unet8_paper.yaml").read_bytes()) | {"steps": STEPS, "batch": args.batch}
    survey = {"instrument": load_instrument("planck_ideal"), "nside": args.nside, "sky": {"kind": "fixed"}}
    survey["skies"] = {"train": args.skies, "val": 1, "test": 2}
    trainer = {"workers": args.workers, "compile": args.compile, "micro_batch": args.micro_batch}
    return Run.parse({"survey": survey, "model": model, "trainer": trainer})


def time_loader(run, args):
    device = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
    examples = Images(run.survey, "train", args.data_dir, batch=args.batch)
    # Threads finish their batches together, so the counts are multiples of theirs.
    count, clocks = 6 * args.workers, []
    with closing(examples.stream(range(STEPS), threads=args.workers, device=device)) as batches:
        for _ in range(2):
            size = max(batch["images"].nbytes + batch["cmb"].nbytes for batch in islice(batches, count))
            clocks.append((time.perf_counter(), time.process_time()))
    wall, cpu = ((end - start) / count for start, end in zip(*clocks, strict=True))
    allowed = 60 * TARGET_MINUTES / STEPS
    print(f"{TARGET_MINUTES} minutes need {size / 1e6:.0f} MB in {allowed} s: {size / allowed / 1e9:.1f} GB/s")
    print(
        describe(f"the loader alone with {args.workers} threads", wall) + f"; {cpu:.3f} CPU-seconds a batch", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nside", type=int, default=512)
    parser.add_argument("--batch", type=int, default=12)
    parser.add_argument("--micro-batch", type=int)
    parser.add_argument("--skies", type=int, default=6)
    parser.add_argument("--batches", type=int, default=20, help="how many are timed in training")
    parser.add_argument("--workers", type=int, default=max(min(threads() - 1, 8), 1))
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--profile", action="store_true", help="list the kernels that take the most time")
    parser.add_argument("--train", action="store_true", help="time training even without a GPU")
    parser.add_argument("--data-dir", type=Path, default=Path("data"))
    args = parser.parse_args()

    run, on_gpu = paper_run(args), torch.cuda.is_available()
    print(f"{torch.cuda.get_device_name() if on_gpu else 'No GPU'}; {describe_cpu()}; torch {torch.__version__}")
    keep_freed_memory()
    time_loader(run, args)
    if on_gpu or args.train:
        with tempfile.TemporaryDirectory() as out, suppress(Measured):
            train(run, out, data_dir=args.data_dir, logger=False, callbacks=[Stopwatch(args.batches, args.profile)])
    if on_gpu:
        print(f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB on the GPU")
    print(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB in the main process")


if __name__ == "__main__":
    main()
