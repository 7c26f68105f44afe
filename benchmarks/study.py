"""Every experiment of Wang et al. 2022, with their U-Net and with the hybrid, and a table of the paper's findings.

    python benchmarks/study.py --scale sketch --out outputs/study [OVERRIDE ...]

As in the paper, networks are tested on the template Galaxy that they trained on: `sky=fixed`, unless an override says
`sky=pysm`. Findings about ℓ > 400 need Nside 512, so they are measured on a patch at that Nside, whatever the scale.
Overrides go to `cmbnet train`. The same command carries on with an interrupted study.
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
# The paper's recipe is made for 10,000 batches, and learns little in a few hundred.
SHORT_RECIPE = ["lr=0.01", "final_lr=1e-5", "decay=linear", "warmup=0.05", "repeats=1"]
# Each finding says that the error falls along these runs.
FINDINGS = {
    "More bands help": [f"patch/{name}" for name in BANDS],
    "Less noise helps": [f"patch/{name}" for name in NOISES],
    "Beams and noise limit the result": ["patch/four_band", "patch/ideal"],
    "Per-pixel amplitudes hurt": ["patch/case3", "patch/four_band"],
    "Per-pixel exponents hurt": ["patch/case4", "patch/four_band"],
    "Both together hurt": ["patch/case5", "patch/four_band"],
    "A fixed Galaxy is easier": ["patch/four_band", "patch/case2"],
    "The plane is harder": ["plane/patch_plane", "patch/four_band"],
    "Masked training helps, on a patch": ["patch/four_band+mask", "patch/patch_masked"],
    "Masked training helps, on the full sky": ["full/four_band+mask", "full/full_masked"],
    "One network for Q and U beats two": ["cmbs4/q+u", "cmbs4/cmbs4_qu"],
}


def cmbnet(*arguments):
    subprocess.run([sys.executable, "-m", "cmbnet", *arguments], check=True)


def folder(out, family, run):
    sweep, experiment = run.split("/")
    return out / family / sweep / experiment


def train_all(out, scale, overrides, sweep, family):
    experiments, options = SWEEPS[sweep]
    model = family if family == "hybrid" else "unet8" if sweep == "full" else "unet5"
    options = [*options, f"model={model}", f"scale={scale}", "sky=fixed", "paired_skies=0"]
    options += [] if sweep == "cmbs4" else ["instrument=planck_ideal"]
    options += [] if sweep == "full" else ["nside=512"]
    options += [f"model.{setting}" for setting in SHORT_RECIPE if family == "unet" and scale != "paper"]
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


def claim_folder(out, scale, overrides):
    """Finished runs are skipped, so they must be this study's."""
    record, wanted = out / "study.json", {"scale": scale, "overrides": overrides}
    if record.exists() and (earlier := json.loads(record.read_bytes())) != wanted:
        sys.exit(f"error: {out} holds a study with {earlier}: choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    record.write_text(json.dumps(wanted))


def verdict(runs):
    """Whether the MSE falls at every step by more than twice its error. Runs share their test CMBs and noise."""
    drops = -np.diff([run["methods"][run["model"]]["sky_mse_uk2"] for run in runs], axis=0)
    mean, error = drops.mean(axis=1), 2 * drops.std(axis=1, ddof=1) / np.sqrt(drops.shape[1])
    return "yes" if (mean > error).all() else "no" if (mean < -error).any() else "unclear"


def findings(out):
    rows = ["| finding | runs | model | MSE, µK² | holds | spectrum MSE, µK⁴ |", "|---" * 6 + "|"]
    for finding, names in FINDINGS.items():
        for family in ("unet", "hybrid"):
            files = [folder(out, family, name) / "metrics.json" for name in names]
            if all(file.exists() for file in files):
                runs = [json.loads(file.read_bytes()) for file in files]
                mse, spectrum = (
                    "; ".join(f"{run[key]:.3g}" for run in runs) for key in ("mse_uk2", "spectrum_mse_uk4")
                )
                about = [finding, "; ".join(name.split("/")[1] for name in names), runs[0]["model"]]
                rows.append(f"| {' | '.join([*about, mse, verdict(runs), spectrum])} |")
    return "\n".join(rows) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", default="sketch")
    parser.add_argument("--out", type=Path, default=Path("outputs/study"))
    parser.add_argument("--only", choices=SWEEPS, action="append", help="one of the sweeps; may be repeated")
    parser.add_argument("--family", choices=("unet", "hybrid"), help="one kind of network alone")
    parser.add_argument("overrides", nargs="*")
    args = parser.parse_args()
    claim_folder(args.out, args.scale, args.overrides)
    for sweep in args.only or SWEEPS:
        for family in [args.family] if args.family else ["unet", "hybrid"]:
            train_all(args.out, args.scale, args.overrides, sweep, family)
    for sweep in args.out.glob("*/*/"):
        if sweep.name in SWEEPS and any(sweep.glob("*/metrics.json")):
            cmbnet(
                "compare", f"runs='{sweep}'", f"out='{args.out / 'comparison' / f'{sweep.name}-{sweep.parent.name}'}'"
            )
    table = findings(args.out)
    (args.out / "findings.md").write_text(table, encoding="utf-8")
    print(table)


if __name__ == "__main__":
    main()
