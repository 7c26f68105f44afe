"""The errors of the components other than the CMB. docs/components.md is from here.

python benchmarks/components.py y FOLDER [--no-peer]    (Planck's nine band_*.fits, and the true y.fits)
python benchmarks/components.py dust SKY_DATA           (real maps: the dust map against 857 GHz, which is left out)
python benchmarks/components.py simulated [--skies 6]   (sky=random, at Nside 128 with beams four times Planck's)
"""

import argparse
from pathlib import Path

import healpy as hp
import numpy as np
from accuracy import mse
from broom_peer import broom_nilc

from cmbnet import Band, clean, load_instrument
from cmbnet.instrument.bandpass import passband
from cmbnet.instrument.responses import responses
from cmbnet.metrics.maps import high_latitude
from cmbnet.observations import observe
from cmbnet.report.text import columns
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import Simulator
from cmbnet.simulation.survey import Survey
from cmbnet.sky.components import emission
from cmbnet.sphere.beams import gaussian_beam
from cmbnet.sphere.transforms import analysis, filter_alm, nside_of, synthesis
from cmbnet.units import H_OVER_K_K_PER_GHZ, T_CMB_K

PLANCK = load_instrument("planck")
NINE = PLANCK.select(PLANCK.names)


def slope(found, truth, region):
    return np.polyfit(truth[region].astype(float), found[region].astype(float), 1)[0]


def compton_y(folder, *, peer):
    truth = hp.read_map(folder / "y.fits")
    maps, high = observe(folder / "band_*.fits", NINE).maps, high_latitude(nside_of(truth))
    found = {"cmbnet": clean(maps, NINE, component="y").map[0]}
    if peer:
        # BROOM gets the single frequencies at which the SZ effect is what the bandpasses make it.
        ghz = np.geomspace(10, 1200, 4000)
        x = H_OVER_K_K_PER_GHZ * ghz / T_CMB_K
        effective = np.interp(responses(NINE, ["tsz"])[0], 1e6 * T_CMB_K * (x / np.tanh(x / 2) - 4), ghz)
        widths = [band.fwhm_arcmin for band in NINE.bands]
        found["BROOM"] = broom_nilc(maps[:, 0], effective, widths, NINE.target_fwhm_arcmin, "tsz") / (1e6 * T_CMB_K)
    regions = np.ones_like(high), high
    rows = [
        [
            name,
            *(f"{slope(y, truth, each):.4f}" for each in regions),
            *(1e12 * mse(y - truth, each) for each in regions),
        ]
        for name, y in found.items()
    ]
    print(columns(["y", "response: full sky", "|b| > 20°", "MSE, 1e-12: full sky", "|b| > 20°"], rows))


def real_dust(data):
    wmap = load_instrument("wmap9")
    planck = [band.replace(beam=None, pol_beam=None) for band in PLANCK.select(("100", "545")).bands]
    files = [data / f"wmap9/wmap_band_smth_imap_r7_9yr_{band}_v5.fits" for band in wmap.names]
    files += [data / "planck/HFI_100_smoothed_1deg_n128.fits", data / "planck/p545_dgsm_128_1deg.fits"]
    left_out, high = hp.read_map(data / "planck/p857_dgsm_128_1deg.fits"), high_latitude(128)
    rows = []
    for name, count in (("WMAP9, 100 and 545 GHz", 7), ("WMAP9 and 100 GHz", 6)):
        instrument = wmap.replace(bands=[*wmap.bands, *planck][:count])
        dust = clean(files[:count], instrument, component="dust", unit=[*[None] * 6, "MJy/sr"][:count]).map[0]
        rows.append([name, *(f"{np.corrcoef(dust[r], left_out[r])[0, 1]:.4f}" for r in (np.ones_like(high), high))])
    print(columns(["dust from", "correlation with 857 GHz: full sky", "|b| > 20°"], rows))


def simulated(count, nside=128):
    bands = [band.replace(fwhm_arcmin=4 * band.fwhm_arcmin, beam=None, pol_beam=None) for band in NINE.bands]
    nine, high = NINE.replace(bands=bands, target_fwhm_arcmin=4 * NINE.target_fwhm_arcmin), high_latitude(nside)
    truths = {
        "dust": ("dust", Band(name="353", ghz=353, fwhm_arcmin=0, depth_uk_arcmin=1)),
        "synchrotron": ("synchrotron", Band(name="30", ghz=30, fwhm_arcmin=0, depth_uk_arcmin=1)),
        "co": ("CO", nine.bands[3]),
    }
    errors = {}
    for fields, instrument in (("T", nine), ("QU", nine.select(nine.names[:7]))):
        skies = {"train": 1, "val": 1, "test": max(count, 2)}
        survey = Survey(
            instrument=instrument, nside=nside, fields=fields, skies=skies, seed=1, noise={"kind": "instrument"}
        )
        simulator, noise = Simulator(survey), open_noise(survey, None)
        for index in range(count):
            sky, cmb = simulator.simulate("test", index)
            maps, galaxy = sky + noise.draw("test", index), simulator.galaxy("test", index)
            for component, (name, band) in truths.items():
                if not (parts := [part for part in galaxy if part.name == name]) or (fields, name) == ("QU", "CO"):
                    continue
                result = clean(maps, instrument, component=component)
                own = (
                    emission(parts, passband(band), cmb.shape)
                    / responses(nine.replace(bands=[band]), [component]).item()
                )
                beam = gaussian_beam(result.fwhm_arcmin, survey.lmax, spin=survey.spin)
                truth = synthesis(filter_alm(analysis(own, survey.lmax), beam), nside)
                found = [np.std((result.map - truth)[:, r]) / truth[:, r].std() for r in (slice(None), high)]
                errors.setdefault(f"{component}, {fields}", []).append(found)
            truth = simulator.foregrounds("test", index)
            error, own = clean(maps, instrument, component="foregrounds").map - truth, noise.draw("test", index)
            for band in (0, 4, 6):
                found = [error[band][:, r].std() / own[band][:, r].std() for r in (slice(None), high)]
                errors.setdefault(f"foregrounds at {nine.names[band]} GHz over its noise, {fields}", []).append(found)
    rows = [[name, len(found), *np.median(found, axis=0)] for name, found in errors.items()]
    print(columns(["median rms error over the truth's rms", "skies", "full sky", "|b| > 20°"], rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("y", "dust", "simulated"))
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--skies", type=int, default=6)
    parser.add_argument("--no-peer", action="store_true", help="leave BROOM out")
    args = parser.parse_args()
    if args.what == "simulated":
        simulated(args.skies)
    elif args.folder is None:
        parser.error(f"{args.what} needs a folder")
    elif args.what == "y":
        compton_y(args.folder, peer=not args.no_peer)
    else:
        real_dust(args.folder)


if __name__ == "__main__":
    main()
