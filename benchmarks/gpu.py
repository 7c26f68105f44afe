"""The paper's training at full size on one GPU: the time of a step with the real loader, and the memory.

    python benchmarks/gpu.py [OVERRIDE ...]

The overrides are those of `cmbnet train`, such as trainer.compile=true or trainer.micro_batch=6. The store holds few
skies and so stays in the page cache: a slow disk would add to the time.
"""

import resource
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cmbnet.cli.launch import compose_run
from cmbnet.resources import keep_freed_memory
from cmbnet.training.fit import train

SHORT = ["sky=fixed", "skies.train=12", "skies.val=1", "model.steps=60", "trainer=gpu", "trainer.validations=1"]


def main():
    if not torch.cuda.is_available():
        print("skipped: there is no GPU")
        return
    run = compose_run(["experiment=paper", *SHORT, *sys.argv[1:]])
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as out:
        train(run, out, data_dir="data")
        rates = EventAccumulator(str(Path(out, "tensorboard"))).Reload().Scalars("train/examples_per_s")
    seconds = np.mean([run.model.batch / rate.value for rate in rates[len(rates) // 3 :]])
    steps = compose_run(["experiment=paper"]).model.steps
    print(
        f"{run.model.name}, batch {run.model.batch}, Nside {run.survey.nside}, {torch.cuda.get_device_name()}: "
        f"{seconds:.3f} s a batch, so {seconds * steps / 60:.0f} minutes for {steps} batches; "
        f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB on the GPU, "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB in the main process"
    )


if __name__ == "__main__":
    main()
