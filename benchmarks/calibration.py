"""What self-calibration recovers, what it costs, and whether it ever refuses good maps. See docs/calibration.md.

python benchmarks/calibration.py accuracy [--nside 128] [--skies 8]
python benchmarks/calibration.py polarization --folders SKY...   (band_*.fits, truth.fits, mask.fits, instrument.yaml)
python benchmarks/calibration.py refusals [--skies 200]
python benchmarks/calibration.py time
"""

import argparse
import time
from pathlib import Path

import numpy as np

from cmbnet import clean, load_instrument
from cmbnet.errors import CmbnetError
from cmbnet.metrics.maps import high_latitude
from cmbnet.observations import observe
from cmbnet.report.text import columns
from cmbnet.resources import describe_cpu
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import Simulator
from cmbnet.simulation.survey import Survey
from cmbnet.sphere.beams import gaussian_beam
from cmbnet.sphere.fits import read_map
from cmbnet.sphere.layout import one_face
from cmbnet.sphere.masks import galactic_mask, read_mask
from cmbnet.sphere.offsets import Offsets
from cmbnet.sphere.ordering import pixel_vectors
from cmbnet.sphere.transforms import analysis, filter_alm, nside_of, synthesis

PLANCK = load_instrument("planck_ideal")
FOUR, NINE = PLANCK.select(), PLANCK.select(PLANCK.names)
ERROR = 0.02


def simulated(instrument, nside, index, *, noise_level=1, **settings):
    counts = {"train": 1, "val": 1, "test": 2}
    survey = Survey(instrument=instrument, nside=nside, skies=counts, noise={"level": noise_level}, **settings)
    sky, truth = Simulator(survey).simulate("test", index)
    return sky + open_noise(survey, None).draw("test", index), truth


def misstated(maps, instrument, rng):
    """Maps with gain errors of up to 2%, and an instrument whose every FWHM is 2% too wide or too narrow."""
    gains = 1 + rng.uniform(-ERROR, ERROR, len(maps))
    widths = 1 + rng.choice([-ERROR, ERROR], len(maps))
    bands = [band.replace(fwhm_arcmin=band.fwhm_arcmin * w) for band, w in zip(instrument.bands, widths, strict=True)]
    return maps * np.float32(gains)[:, None, None], instrument.replace(bands=bands)


def errors(cmb, truth, regions):
    """The MSE in each region, less a gain and a Gaussian beam that are common to the whole map."""
    nside = nside_of(truth)
    alm = analysis(truth, 3 * nside - 1, iterations=1)
    widened = synthesis(filter_alm(alm, 1e3 * np.log(gaussian_beam(1, 3 * nside - 1))), nside)
    quiet = Offsets(regions[-1], dipole=len(truth) == 1)
    design = np.stack([quiet.remove(maps).ravel() for maps in (truth, widened)], axis=1).astype(float)
    common = np.linalg.lstsq(design, quiet.remove(cmb - truth).ravel())[0]
    residual = cmb - truth - common[0] * truth - common[1] * widened
    return [Offsets(region, dipole=len(truth) == 1).mse(residual).mean() for region in regions]


def compare(label, cases):
    """A row from (maps, truth, instrument, mask, regions) cases."""
    rng, ratios = np.random.default_rng(0), []
    for maps, truth, instrument, mask, regions in cases:
        wrong = misstated(maps, instrument, rng)
        runs = [((maps, instrument), False), ((maps, instrument), True), (wrong, True), (wrong, False)]
        exact, *others = (
            errors(clean(*given, mask=mask, calibrate=calibrate).cmb, truth, regions) for given, calibrate in runs
        )
        ratios.append(np.divide(others, exact))
    cost, corrected, left = np.moveaxis(ratios, 1, 0)
    spread = [f"{np.median(x):.2f}, {x.max():.2f}" for x in np.sqrt(corrected).T]
    return [label, len(ratios), *spread, f"{np.median(np.sqrt(left[:, -1])):.1f}", f"{cost.max():.3f}"]


def show(rows):
    header = ["", "skies", "rms ratio: median, worst", "at |b| > 20°", "uncalibrated", "exact: worst MSE ratio"]
    print(columns(header, rows), flush=True)


def accuracy(nside=128, skies=8, **_):
    regions = [np.ones(12 * nside**2, bool), high_latitude(nside)]
    nine = [simulated(NINE, nside, index) for index in range(skies)]
    four = [NINE.names.index(name) for name in FOUR.names]
    show(
        compare(f"T, {len(used.bands)} bands, Nside {nside}", ((m[rows], t, used, None, regions) for m, t in nine))
        for used, rows in ((FOUR, four), (NINE, slice(None)))
    )


def polarization(folders, **_):
    def case(folder):
        instrument = load_instrument(folder / "instrument.yaml")
        maps = observe(folder / "band_*.fits", instrument, fields="QU").maps
        mask = read_mask(folder / "mask.fits", nside_of(maps))
        truth = read_map(folder / "truth.fits", stokes="QU").values
        return maps, truth, instrument, mask, [mask, mask & high_latitude(nside_of(maps))]

    show([compare("Q and U", map(case, folders))])


def refusals(skies=200, **_):
    """Each Galaxy is seen by another instrument and Nside, on the whole sky, masked, on a face and on a small disc."""
    instruments = [(FOUR, "T"), (NINE, "T"), (load_instrument("wmap9"), "T"), (FOUR, "QU")]
    instruments += [(load_instrument("cmbs4"), fields) for fields in ("T", "QU")]
    instruments += [(PLANCK.select(("143", "217")), "T")]
    rng, refused, corrected, total = np.random.default_rng(0), 0, 0, 0
    for index in range(skies):
        (instrument, fields), nside = instruments[index % len(instruments)], (32, 64, 128)[index % 3]
        level = rng.choice([0, 1, 1, 1, 3, 30])
        maps, _ = simulated(instrument, nside, index, fields=fields, seed=1, noise_level=level)
        centre = rng.standard_normal(3)
        disc = pixel_vectors(nside) @ centre > np.linalg.norm(centre) * np.cos(np.radians(rng.uniform(8, 40)))
        face = one_face(nside, index % 12).footprint
        for name, kept in {"full sky": True, "masked": galactic_mask(nside), "face": face, "disc": disc}.items():
            total += 1
            try:
                found = clean(np.where(kept, maps, np.nan), instrument, method="ilc")
                corrected += found.calibration.correction is not None or found.dipole_removed
            except CmbnetError as error:
                refused += 1
                print(f"sky {index}, {instrument.name} {fields}, Nside {nside}, noise × {level}, {name}: {error}")
    print(f"{skies} Galaxies in {total} views: {refused} refused, {corrected} corrected though the instrument is exact")


def timing(**_):
    rows = []
    for instrument, nside, fields in [
        (FOUR, 64, "T"),
        (FOUR, 128, "T"),
        (NINE, 128, "T"),
        (FOUR, 512, "T"),
        (FOUR, 512, "QU"),
    ]:
        maps, _ = simulated(instrument, nside, 0, fields=fields)
        seconds = {False: [], True: []}
        for calibrate in [False, True] * (3 if nside > 128 else 15):
            start = time.perf_counter()
            clean(maps, instrument, calibrate=calibrate)
            seconds[calibrate].append(time.perf_counter() - start)
        # Neighbouring runs meet the same load, so their ratio is steadier than either's best time.
        without, with_ = seconds.values()
        cost = np.median(np.divide(with_, without)) - 1
        rows.append(
            [f"{fields}, {len(maps)} bands, Nside {nside}", np.median(without), np.median(with_), f"{cost:+.0%}"]
        )
    print(columns([f"nilc on {describe_cpu()}", "calibrate=False, s", "default, s", "cost"], rows))


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "polarization": polarization, "refusals": refusals, "time": timing}
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--nside", type=int)
    parser.add_argument("--skies", type=int)
    parser.add_argument("--folders", type=Path, nargs="+")
    arguments = vars(parser.parse_args())
    parts[arguments.pop("part")](**arguments)
