"""Every experiment of Wang et al. 2022, with their U-Net and with the hybrid, and a table of the paper's findings.

    python benchmarks/study.py --scale sketch --out outputs/study [OVERRIDE ...]

As in the paper, networks are tested on the template Galaxy that they trained on: `sky=fixed`, unless an override says
`sky=pysm`. Findings about ℓ > 400 need Nside 512, so they are measured on a patch at that Nside, whatever the scale.
Everything is run with two seeds, each with skies and initial weights of its own, and the networks of three runs are
also scored on Galaxies that they haven't seen. Overrides go to `cmbnet train`. The same command carries on with an
interrupted study.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

BANDS = ["one_band", "two_band", "three_band", "four_band"]
NOISES = ["two_band", "noise_50", "noise_30"]
# On face 0 and a template Galaxy, four_band is also case1 and patch_high.
SWEEPS = {
    "patch": ([*BANDS, *NOISES[1:], "ideal", "case2", "case3", "case4", "case5", "patch_masked"], ["region=0"]),
    "plane": (["patch_plane"], []),
    "cmbs4": (["cmbs4_q", "cmbs4_u", "cmbs4_qu"], []),
    "full": (["four_band", "full_masked"], []),
}
SCORES = ("mse_uk2", "spectrum_mse_uk4")
UNSEEN = ["sky=random", "sky.instrument_errors=false"]
# Each finding says that the error falls along these runs.
FINDINGS = {
    "More bands help": [f"patch/{name}" for name in BANDS],
    "Less noise helps": [f"patch/{name}" for name in NOISES],
    "Beams and noise limit the result": ["patch/four_band", "patch/ideal"],
    "Per-pixel amplitudes hurt": ["patch/case3", "patch/four_band"],
    "Per-pixel exponents hurt": ["patch/case4", "patch/four_band"],
    "Both together hurt": ["patch/case5", "patch/four_band"],
    "Varying the exponents of the whole sky helps": ["patch/case2", "patch/four_band"],
    "The plane is harder": ["plane/patch_plane", "patch/four_band"],
    "Masked training helps, on a patch": ["patch/four_band+mask", "patch/patch_masked"],
    "Masked training helps, on the full sky": ["full/four_band+mask", "full/full_masked"],
    # The rest aren't the paper's.
    "One network for Q and U beats two": ["cmbs4/q+u", "cmbs4/cmbs4_qu"],
    "An unseen Galaxy is harder, at high latitude": ["patch/four_band+unseen", "patch/four_band"],
    "An unseen Galaxy is harder, in the plane": ["plane/patch_plane+unseen", "plane/patch_plane"],
    "An unseen Galaxy is harder, on the full sky": ["full/four_band+unseen", "full/four_band"],
}


def cmbnet(*arguments):
    subprocess.run([sys.executable, "-m", "cmbnet", *arguments], check=True)


def folder(out, family, run):
    sweep, experiment = run.split("/")
    return out / family / sweep / experiment


def train_all(out, scale, overrides, sweep, family, seed):
    experiments, options = SWEEPS[sweep]
    model = family if family == "hybrid" else "unet8" if sweep == "full" else "unet5"
    options = [*options, f"model={model}", f"scale={scale}", f"seed={seed}", "sky=fixed", "paired_skies=0"]
    options += [] if sweep == "cmbs4" else ["instrument=planck_ideal"]
    options += [] if sweep == "full" else ["nside=512"]
    options.append("baselines=[nilc]" if family == "hybrid" else "baselines=[]")
    data = [override for override in overrides if override.startswith("data_dir=")]

    def once(name, *arguments):
        if not ((target := folder(out, family, f"{sweep}/{name}")) / "report.html").exists():
            cmbnet(*arguments, f"out='{target}'")
        return f"'{target}'"

    runs = {name: once(name, "train", f"experiment={name}", *options, *overrides) for name in experiments}
    scoring = ["evaluate", "baselines=[]", "paired_skies=0", *data]
    if sweep == "cmbs4":
        once("q+u", *scoring, f"ckpt=[{runs['cmbs4_q']},{runs['cmbs4_u']}]")
    if "four_band" in runs:
        once("four_band+mask", *scoring, f"ckpt={runs['four_band']}", "mask=galactic")
    for name in runs.keys() & {"four_band", "patch_plane"}:
        once(f"{name}+unseen", *scoring, f"ckpt={runs[name]}", *UNSEEN)


def claim_folder(out, scale, overrides):
    """Finished runs are skipped, so they must be this study's."""
    record, wanted = out / "study.json", {"format": 2, "scale": scale, "overrides": overrides}
    if record.exists() and (earlier := json.loads(record.read_bytes())) != wanted:
        sys.exit(f"error: {out} holds a study with {earlier}: choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    record.write_text(json.dumps(wanted))


def verdict(mse):
    """Whether the (seed, run, sky) MSE falls from each run to the next with every seed, by more than twice its error.

    That is the larger of the errors over the seeds and over the test skies, whose CMB and noise a seed's runs share.
    """
    drops = -np.diff(mse, axis=1).swapaxes(0, 1)
    by_seed, by_sky = drops.mean(axis=2), drops.reshape(len(drops), -1)
    error = np.maximum(*(x.std(axis=1, ddof=1) / np.sqrt(x.shape[1]) for x in (by_seed, by_sky)))
    clear = (np.abs(by_seed.mean(axis=1)) > 2 * error) & (np.ptp(np.sign(by_seed), axis=1) == 0)
    signs = np.sign(by_seed[:, 0]) * clear
    return "yes" if (signs > 0).all() else "no" if (signs < 0).any() else "unclear"


def findings(seeds):
    """A table in which each run's figure is the mean and half the range over the seeds' folders."""
    rows = ["| finding | runs | model | MSE, µK² | holds | spectrum MSE, µK⁴ |", "|---" * 6 + "|"]
    for finding, names in FINDINGS.items():
        for family in ("unet", "hybrid"):
            files = [[folder(out, family, name) / "metrics.json" for name in names] for out in seeds]
            if all(file.exists() for row in files for file in row):
                runs = [[json.loads(file.read_bytes()) for file in row] for row in files]
                mse, spectrum = (
                    "; ".join(f"{x.mean():.3g} ± {np.ptp(x) / 2:.2g}" for x in np.array(values).T)
                    for values in ([[run[key] for run in row] for row in runs] for key in SCORES)
                )
                model = runs[0][0]["model"]
                holds = verdict([[run["methods"][run["model"]]["sky_mse_uk2"] for run in row] for row in runs])
                about = [finding, "; ".join(name.split("/")[1] for name in names), model]
                rows.append(f"| {' | '.join([*about, mse, holds, spectrum])} |")
    return "\n".join(rows) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", default="sketch")
    parser.add_argument("--out", type=Path, default=Path("outputs/study"))
    parser.add_argument("--only", choices=SWEEPS, action="append", help="one of the sweeps; may be repeated")
    parser.add_argument("--family", choices=("unet", "hybrid"), help="one kind of network alone")
    parser.add_argument("--seeds", type=int, default=2, choices=range(2, 11), metavar="N", help="2 to 10")
    parser.add_argument("overrides", nargs="*")
    args = parser.parse_args()
    claim_folder(args.out, args.scale, args.overrides)
    seeds = [args.out / f"seed{seed}" for seed in range(args.seeds)]
    for sweep in args.only or SWEEPS:
        for family in [args.family] if args.family else ["unet", "hybrid"]:
            for seed, out in enumerate(seeds):
                train_all(out, args.scale, args.overrides, sweep, family, seed)
    for sweep in seeds[0].glob("*/*/"):
        if sweep.name in SWEEPS and any(sweep.glob("*/metrics.json")):
            cmbnet(
                "compare", f"runs='{sweep}'", f"out='{args.out / 'comparison' / f'{sweep.name}-{sweep.parent.name}'}'"
            )
    table = findings(seeds)
    (args.out / "findings.md").write_text(table, encoding="utf-8")
    print(table)


if __name__ == "__main__":
    main()
