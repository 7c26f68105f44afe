"""The shipped network on instruments that it has never seen, beside `nilc` and BROOM. See docs/builtin.md.

    python benchmarks/instruments.py [--instruments 100] [--fields T QU] [--no-peer]

Each instrument is drawn at random, and sees a test sky of `sky=random`, by turns at Nside 64 and 128.
"""

import argparse

import numpy as np
from accuracy import mse, with_broom

from cmbnet import clean
from cmbnet.metrics.maps import high_latitude
from cmbnet.report.text import columns
from cmbnet.rng import generator
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.random_surveys import random_instrument
from cmbnet.simulation.skies import Simulator
from cmbnet.simulation.survey import Survey


def errors(index, fields, *, peer):
    """Each method's MSE over `nilc`'s, on the full sky and at |b| > 20°."""
    nside = (64, 128)[index % 2]
    instrument = random_instrument(generator(0, "test/instrument", index), nside, polarized=fields == "QU")
    counts, noise = {"train": 1, "val": 1, "test": 2}, {"kind": "instrument"}
    survey = Survey(instrument=instrument, nside=nside, fields=fields, skies=counts, noise=noise, seed=index + 1)
    sky, truth = Simulator(survey).simulate("test", 0)
    maps = sky + open_noise(survey, None).draw("test", 0)
    options = {"fields": fields, "pixel_window": False}
    found = {
        name: clean(maps, instrument, method=method, **options).cmb
        for name, method in (("nilc", "nilc"), ("builtin", None))
    }
    if peer:
        found["BROOM"] = with_broom(maps, instrument)
    regions = np.ones(12 * nside**2, bool), high_latitude(nside)
    scores = {
        name: np.array(
            [mse((cmb - truth)[0], r) if fields == "T" else np.mean((cmb - truth)[:, r] ** 2) for r in regions]
        )
        for name, cmb in found.items()
    }
    ratios = {name: score / scores["nilc"] for name, score in scores.items() if name != "nilc"}
    print(
        fields,
        index,
        f"{len(maps)} bands:",
        *(f"{name} {ratio.round(3)}" for name, ratio in ratios.items()),
        flush=True,
    )
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--instruments", type=int, default=100)
    parser.add_argument("--fields", nargs="+", choices=["T", "QU"], default=["T", "QU"])
    parser.add_argument("--no-peer", action="store_true", help="leave BROOM out")
    args = parser.parse_args()
    rows = []
    for fields in args.fields:
        skies = [errors(index, fields, peer=not args.no_peer) for index in range(args.instruments)]
        for name in skies[0]:
            ratios = [sky[name] for sky in skies]
            rows.append([f"{name}, {fields}", *np.median(ratios, axis=0), *np.max(ratios, axis=0)])
    print(columns(["MSE over nilc's", "median: full sky", "|b| > 20°", "worst: full sky", "|b| > 20°"], rows))


if __name__ == "__main__":
    main()
