"""A training step of cmbnet's U-Net, beside the same network written plainly in eager float32.

Speed: forward, L1 loss, backward and Adam on four bands. Each contender has a process of its own, because the
allocator's settings last for a process. On a CPU they help the plain network too, so ratios are to that network with
cmbnet's allocator settings. `--cpu-time` suits one thread on a busy machine.

Loss: both networks start from the same weights and see the same simulated Planck skies at a lower Nside, with an
exponentially falling learning rate. Several seeds show how far two runs differ by chance.
"""

import argparse
import runpy
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measure import alone
from torch.nn import functional

from cmbnet.instrument.files import load_instrument
from cmbnet.nets.precision import fast_dtype
from cmbnet.nets.unet import UNet
from cmbnet.resources import describe_cpu, keep_freed_memory, threads
from cmbnet.simulation.noise import GaussianNoise
from cmbnet.simulation.skies import Simulator
from cmbnet.simulation.survey import Survey

plain_unet = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "plain_unet.py"))
PlainUNet, PAPER = plain_unet["PlainUNet"], plain_unet["PAPER"]

TARGET_SCALE = 5  # the paper divides the temperature target by this
TIMED_BATCH = {"cpu": {"unet8": 1, "unet5": 8}, "cuda": {"unet8": 12, "unet5": 128}}
LOSS_BATCH = {"unet8": 4, "unet5": 12}
LOSS_STEPS = {"unet8": 60, "unet5": 300}


def build(model, device, *, fast, seed=0):
    torch.manual_seed(seed)
    net = PlainUNet(4, 1, **PAPER[model])
    if fast:
        weights, net = net.state_dict(), UNet(4, 1, **PAPER[model])
        net.load_state_dict(weights)
    return net.to(device)


def step(net, optimizer, maps, target):
    optimizer.zero_grad()
    loss = functional.l1_loss(net(maps), target)
    loss.backward()
    optimizer.step()
    return loss.item()  # which also waits for a GPU


def seconds_per_step(model, shape, args, *, fast, allocator, compiled=False):
    torch.set_num_threads(threads())
    if allocator:
        keep_freed_memory()
    net = build(model, args.device, fast=fast)
    optimizer = torch.optim.Adam(net.parameters(), fused=fast or None)
    net = torch.compile(net) if compiled else net
    maps = 100 * torch.randn(shape, device=args.device)
    target, seconds = maps[:, :1] / TARGET_SCALE, []
    clock = time.process_time if args.cpu_time else time.perf_counter
    for _ in range(3 + args.repeats):
        start = clock()
        step(net, optimizer, maps, target)
        seconds.append(clock() - start)
    return statistics.median(seconds[3:])


def compare_speed(model, args):
    batch = args.batch or TIMED_BATCH[args.device][model]
    shape = (batch, 4, 4 * args.nside, 3 * args.nside) if model == "unet8" else (batch, 4, args.nside, args.nside)
    print(f"\n{model}: a step on {' x '.join(map(str, shape))} (Nside {args.nside}), median of {args.repeats}")
    contenders = {"plain float32": {"fast": False, "allocator": True}}
    if args.device == "cpu":
        contenders["plain float32, default allocator"] = {"fast": False, "allocator": False}
    contenders["cmbnet"] = {"fast": True, "allocator": True}
    if args.compile:
        contenders["cmbnet, compiled"] = {"fast": True, "allocator": True, "compiled": True}
    seconds = {}
    for name, options in contenders.items():
        seconds[name], peak_gb = alone(partial(seconds_per_step, model, shape, args, **options))
        ratio = seconds["plain float32"] / seconds[name]
        print(f"  {name:35}{seconds[name]:8.3f} s {ratio:6.2f}x {peak_gb:5.1f} GB", flush=True)


def examples(model, nside, split, count):
    """Noisy bands and scaled targets: padded full skies for unet8, and base faces for unet5."""
    skies = {"train": count, "val": count, "test": 2}
    survey = Survey(instrument=load_instrument("planck_ideal"), nside=nside, sky={"kind": "fixed"}, skies=skies)
    simulator, noise, layout = Simulator(survey), GaussianNoise(survey), survey.layout()
    stacks = []
    for index in range(count):
        sky, target = simulator.simulate(split, index)
        stacks.append(np.concatenate([(sky + noise.draw(split, index))[:, 0], target / TARGET_SCALE]))
    images = torch.from_numpy(layout.flatten(np.stack(stacks))).float()
    if model == "unet5":
        images = images.unfold(2, nside, nside).unfold(3, nside, nside).permute(0, 2, 3, 1, 4, 5).flatten(0, 2)
    stride = 2 ** len(PAPER[model]["channels"])
    images = functional.pad(images, (0, -images.shape[-1] % stride, 0, -images.shape[-2] % stride))
    return images[:, :4].contiguous(), images[:, 4:].contiguous()


def loss_after_training(model, train, held_out, steps, args, *, fast, seed):
    """The L1 loss on unseen skies, in µK."""
    net = build(model, args.device, fast=fast, seed=seed)
    optimizer = torch.optim.Adam(net.parameters(), fused=True)
    rng = np.random.default_rng(seed)
    for lr in np.geomspace(args.lr, args.final_lr, steps):
        optimizer.param_groups[0]["lr"] = float(lr)
        batch = rng.choice(len(train[0]), LOSS_BATCH[model], replace=False)
        step(net, optimizer, *(images[batch].to(args.device) for images in train))
    maps, target = (images.to(args.device) for images in held_out)
    with torch.no_grad():
        return TARGET_SCALE * functional.l1_loss(net.eval()(maps), target).item()


def compare_loss(model, args):
    train, held_out = examples(model, args.loss_nside, "train", 32), examples(model, args.loss_nside, "val", 4)
    steps, seeds = args.steps or LOSS_STEPS[model], range(args.seeds)
    print(
        f"\n{model}: L1 loss on unseen skies (sky=fixed, Nside {args.loss_nside}) after {steps} steps of "
        f"{LOSS_BATCH[model]}; an all-zero map scores {TARGET_SCALE * held_out[1].abs().mean():.1f} µK"
    )
    for name, fast in (("plain float32", False), ("cmbnet", True)):
        losses = [loss_after_training(model, train, held_out, steps, args, fast=fast, seed=s) for s in seeds]
        each = ", ".join(f"{loss:.2f}" for loss in losses)
        print(f"  {name:35}{statistics.mean(losses):8.2f} µK  (by seed: {each})", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", choices=PAPER, nargs="+", default=list(PAPER))
    parser.add_argument("--device", choices=TIMED_BATCH, default="cpu")
    parser.add_argument("--only", choices=["speed", "loss"])
    speed, loss = parser.add_argument_group("speed"), parser.add_argument_group("loss")
    speed.add_argument("--nside", type=int, default=512, choices=[256, 512, 1024, 2048])
    speed.add_argument("--batch", type=int, help="default: 1 sky or 8 faces on a CPU, the paper's batch on a GPU")
    speed.add_argument("--repeats", type=int, default=5, help="timed steps, after three that warm up")
    speed.add_argument("--cpu-time", action="store_true", help="count CPU seconds, not the wall clock's")
    speed.add_argument("--compile", action="store_true", help="also time torch.compile")
    loss.add_argument("--loss-nside", type=int, default=64)
    loss.add_argument("--steps", type=int, help=f"default: {LOSS_STEPS}")
    loss.add_argument("--seeds", type=int, default=2)
    loss.add_argument("--lr", type=float, default=0.01, help="at the paper's 0.1, short runs scatter by 20%%")
    loss.add_argument("--final-lr", type=float, default=0.003)
    args = parser.parse_args()

    hardware = torch.cuda.get_device_name() if args.device == "cuda" else describe_cpu()
    print(f"{hardware}, torch {torch.__version__}; cmbnet computes in {fast_dtype(args.device)}")
    if args.only != "loss":
        for model in args.model:
            compare_speed(model, args)
    if args.only != "speed":
        torch.set_num_threads(threads())
        keep_freed_memory()
        for model in args.model:
            compare_loss(model, args)


if __name__ == "__main__":
    main()
