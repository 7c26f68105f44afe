"""Simulating four-band Planck skies, beside a CAMB run, `synfast`, PySM and `smoothing` for each sky.

Each contender has a process of its own. Its first sky carries the imports and the set-up, which are spread over 100
skies. PySM's templates come from PYSM_LOCAL_DATA, or are downloaded. The plain pipeline loads them once, and smooths
temperature alone unless Q and U are asked for.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import alone

from cmbnet.instrument.files import load_instrument
from cmbnet.resources import describe_cpu
from cmbnet.simulation.survey import Survey

SPREAD_OVER = 100


def plain(survey):
    import camb
    import healpy as hp
    import pysm3
    from pysm3 import units

    from cmbnet.sky.cmb import draw_cosmology
    from cmbnet.sky.fields import truncated_normal

    galaxy = pysm3.Sky(survey.nside, preset_strings=list(survey.sky.presets))
    dust, synchrotron, free_free = galaxy.components[:3]
    beta, indices = dust.mbb_index, (synchrotron.pl_index, free_free.pl_index)
    rows = slice(None) if survey.spin else 0

    def simulate(index):
        rng = np.random.default_rng(index)
        parameters = camb.set_params(**draw_cosmology(rng)._asdict(), lmax=survey.lmax, lens_potential_accuracy=1)
        cl = camb.get_results(parameters).get_lensed_scalar_cls(survey.lmax, CMB_unit="muK", raw_cl=True).T
        cmb = hp.synfast(cl[rows], survey.nside, new=True)
        factors = 1 + 0.1 * truncated_normal(rng, 3, cut=2)
        dust.mbb_index = (beta - 2) * factors[0] + 2
        synchrotron.pl_index, free_free.pl_index = indices[0] * factors[1], indices[1] * factors[2]
        for band in survey.observed.bands:
            ghz = band.ghz * units.GHz
            foreground = galaxy.get_emission(ghz).to_value(units.uK_CMB, equivalencies=units.cmb_equivalencies(ghz))
            hp.smoothing(cmb + foreground[rows], fwhm=np.radians(band.fwhm_arcmin / 60))
        hp.smoothing(cmb, fwhm=np.radians(survey.instrument.target_fwhm_arcmin / 60))

    return simulate


def arrays(survey):
    from cmbnet.simulation.skies import Simulator

    simulator = Simulator(survey)
    return lambda index: simulator.simulate("train", index)


def time_skies(contender, survey):
    """Seconds of set-up and per sky."""
    start = time.perf_counter()
    simulate = contender(survey)
    seconds = []
    for index in range(survey.skies.train):
        simulate(index)
        seconds.append(time.perf_counter() - start)
        start = time.perf_counter()
    per_sky = statistics.mean(seconds[1:])
    return max(seconds[0] - per_sky, 0), per_sky


def time_store(survey):
    """The same for filling a store, from the times at which its skies were finished."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.time()
        from cmbnet.simulation.skies import open_skies

        skies = open_skies(survey, "train", Path(folder))
        finished = sorted(chunk.stat().st_mtime for chunk in (skies.path / "target").glob("c.*"))
    per_sky = (finished[-1] - finished[0]) / (len(finished) - 1)
    return max(finished[0] - start - per_sky, 0), per_sky


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nside", type=int, default=512)
    parser.add_argument("--fields", choices=("T", "QU"), default="T")
    parser.add_argument("--skies", type=int, default=10, help="skies timed for each of cmbnet's rows, at least 2")
    parser.add_argument("--plain-skies", type=int, default=3, help="skies timed for the plain pipeline, at least 2")
    options = parser.parse_args()
    if min(options.skies, options.plain_skies) < 2:
        parser.error("the first sky carries the set-up, so time at least 2")

    def survey(kind, count=options.skies, **randomization):
        return Survey(
            instrument=load_instrument("planck_ideal"),
            nside=options.nside,
            fields=options.fields,
            sky={"kind": kind},
            randomization=randomization,
            skies={"train": count, "val": 1, "test": 2},
        )

    jobs = {
        "plain CAMB + PySM + healpy": (time_skies, plain, survey("pysm", options.plain_skies)),
        "sky=pysm, to arrays": (time_skies, arrays, survey("pysm")),
        "sky=pysm, to a store": (time_store, survey("pysm")),
        "sky=pysm, case 5, to arrays": (time_skies, arrays, survey("pysm", amplitude="pixel", exponent="pixel")),
        "sky=random, to arrays": (time_skies, arrays, survey("random")),
    }
    print(f"Four Planck bands, {options.fields}, Nside {options.nside}, {describe_cpu()}; case 1 unless stated")
    print(f"{'':30}{'set-up, s':>10}{'s per sky':>11}{'with set-up':>13}{'ratio':>8}{'peak GB':>9}")
    baseline = None
    for label, job in jobs.items():
        (setup, per_sky), memory = alone(*job)
        spread = per_sky + setup / SPREAD_OVER
        baseline = baseline or spread
        print(f"{label:30}{setup:10.2f}{per_sky:11.3f}{spread:13.3f}{baseline / spread:7.1f}x{memory:9.2f}", flush=True)


if __name__ == "__main__":
    main()
