"""Every experiment of Wang et al. 2022, with their U-Net and with the hybrid, and a table of the paper's findings.

    python benchmarks/study.py --scale quick --out outputs/study [OVERRIDE ...]

As in the paper, networks are tested on the template Galaxy that they trained on: `sky=fixed`, unless an override says
`sky=pysm`. Findings about ℓ > 400 need Nside 512, so they are measured on a patch at that Nside, whatever the scale.
Overrides go to `cmbnet train`. The same command carries on with an interrupted study.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

BANDS = ["one_band", "two_band", "three_band", "four_band"]
NOISES = ["two_band", "noise_50", "noise_30"]
CASES = [f"case{number}" for number in range(1, 6)]
SWEEPS = {
    "patch": ([*BANDS, *NOISES[1:], "ideal", *CASES], "unet5", ["region=0", "nside=512"]),
    "regions": (["patch_high", "patch_plane", "patch_masked"], "unet5", ["nside=512"]),
    "cmbs4": (["cmbs4_q", "cmbs4_u", "cmbs4_qu"], "unet5", ["nside=512"]),
    "full": (["four_band", "full_masked"], "unet8", []),
}
# Each finding says that the error falls along these runs.
FINDINGS = {
    "More bands help": ("patch", BANDS),
    "Less noise helps": ("patch", NOISES),
    "Beams and noise limit the result": ("patch", ["four_band", "ideal"]),
    "Per-pixel amplitudes hurt": ("patch", ["case3", "case1"]),
    "Per-pixel exponents hurt": ("patch", ["case4", "case1"]),
    "Both together hurt": ("patch", ["case5", "case1"]),
    "The plane is harder": ("regions", ["patch_plane", "patch_high"]),
    "Masked training helps, on a patch": ("regions", ["patch_high+mask", "patch_masked"]),
    "Masked training helps, on the full sky": ("full", ["four_band+mask", "full_masked"]),
}


def cmbnet(*arguments):
    subprocess.run([sys.executable, "-m", "cmbnet", *arguments], check=True)


def folder(out, sweep, experiment, model):
    return out / sweep / f"experiment={experiment},model={model}"


def train_all(out, scale, overrides, sweeps):
    data = [override for override in overrides if override.startswith("data_dir=")]
    for sweep in sweeps:
        experiments, unet, options = SWEEPS[sweep]
        choices = [f"experiment={','.join(experiments)}", f"model={unet},hybrid", f"scale={scale}", "sky=fixed"]
        cmbnet("train", "-m", *choices, *options, "baselines=[nilc]", *overrides, f"out={out / sweep}")
        for model in (unet, "hybrid"):
            if sweep == "cmbs4":
                pair = ",".join(f"'{folder(out, sweep, name, model)}'" for name in experiments[:2])
                cmbnet("evaluate", f"ckpt=[{pair}]", "baselines=[]", *data, f"out={folder(out, sweep, 'q+u', model)}")
            elif sweep != "patch":
                run, masked = (folder(out, sweep, experiments[0] + suffix, model) for suffix in ("", "+mask"))
                cmbnet("evaluate", f"ckpt={run}", "mask=galactic", "baselines=[]", *data, f"out={masked}")


def findings(out, sweeps):
    rows = ["| finding | runs | model | MSE, µK² | holds | spectrum MSE, µK⁴ | holds |", "|---" * 7 + "|"]
    for finding, (sweep, experiments) in FINDINGS.items():
        for model in (SWEEPS[sweep][1], "hybrid") if sweep in sweeps else ():
            runs = [json.loads((folder(out, sweep, name, model) / "metrics.json").read_bytes()) for name in experiments]
            cells = [finding, ", ".join(experiments), model]
            for key in ("mse_uk2", "spectrum_mse_uk4"):
                values = [run[key] for run in runs]
                cells += [", ".join(f"{x:.3g}" for x in values), "yes" if values == sorted(values)[::-1] else "no"]
            rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", default="quick")
    parser.add_argument("--out", type=Path, default=Path("outputs/study"))
    parser.add_argument("--only", choices=SWEEPS, action="append", help="one of the sweeps; may be repeated")
    parser.add_argument("overrides", nargs="*")
    args = parser.parse_args()
    sweeps = args.only or list(SWEEPS)
    train_all(args.out, args.scale, args.overrides, sweeps)
    cmbnet("compare", f"runs={args.out}", f"out={args.out / 'comparison'}")
    table = findings(args.out, sweeps)
    (args.out / "findings.md").write_text(table, encoding="utf-8")
    print(table)


if __name__ == "__main__":
    main()
