import gzip
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import healpy as hp
import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

from cmbnet.errors import CmbnetError
from cmbnet.instrument.files import load_instrument
from cmbnet.instrument.matching import open_band_tables
from cmbnet.observations import read_observations
from cmbnet.sphere.fits import check_amplitude, open_map, open_table, read_map, seems_nested, uk_cmb_per, write_map
from cmbnet.sphere.fits import table as fits_table

made = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("stand_ins.py"))))
NSIDE = 16
ALM = made.cmb_alm(2 * NSIDE)
IQU = made.observe(ALM, NSIDE)
PLANCK = load_instrument("planck")


@pytest.fixture
def save(tmp_path):
    def write(maps=IQU, name="sky é=1.fits", **options):
        hp.write_map(
            tmp_path / name, maps, **{"column_units": "uK_CMB", "dtype": np.float32, "overwrite": True, **options}
        )
        return tmp_path / name

    return write


def assert_reads_as_clean(path, *, atol=1e-3, **options):
    np.testing.assert_allclose(read_map(path, **options).values, IQU[:1], atol=atol)
    np.testing.assert_allclose(read_map(path, stokes="QU", **options).values, IQU[1:], atol=atol / 10)


@pytest.mark.parametrize("nest", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize("name", ["a b=é.fits", "sky.fits.gz"])
def test_layouts(save, monkeypatch, nest, dtype, vector, name):
    monkeypatch.setattr(fits_table, "_BLOCK_BYTES", 10_000)
    assert_reads_as_clean(
        save(hp.reorder(IQU, r2n=True) if nest else IQU, name, nest=nest, dtype=dtype, fits_IDL=vector)
    )


@pytest.mark.parametrize(
    ("spelling", "unit"),
    [
        *[(text, "K_CMB") for text in ("K", "Kcmb", "K_CMB", "K_cmb", "K (CMB)", "Kelvin")],
        *[(text, "mK_CMB") for text in ("mK", "mK, thermodynamic", "mK,thermodynamic", "mK_CMB")],
        *[(text, "uK_CMB") for text in ("uK", "µK", "μK_CMB", "muK", "microK", r"$\mu$K")],
        ("K_RJ", "K_RJ"), ("mK, antenna", "mK_RJ"), ("uK_RJ", "uK_RJ"), ("µKrj", "uK_RJ"),
        ("MJy/sr", "MJy/sr"), ("MJy sr-1", "MJy/sr"), ("MJy.sr^-1", "MJy/sr"),
    ],
)  # fmt: skip
def test_units_match_astropy(spelling, unit):
    frequency, cmb = 143 * units.GHz, units.thermodynamic_temperature(143 * units.GHz, 2.7255 * units.K)
    quantity = 1 * units.Unit(unit.partition("_")[0])
    if unit.endswith("RJ"):
        quantity = quantity.to("MJy/sr", units.brightness_temperature(frequency))
    assert uk_cmb_per(spelling, "map", ghz=143) == pytest.approx(quantity.to_value("uK", cmb), rel=1e-6)


@given(st.text(max_size=12))
def test_any_unit_text_converts_or_is_refused(text):
    try:
        assert uk_cmb_per(text, "map", ghz=100) > 0
    except CmbnetError as error:
        assert "\n" not in str(error)


def test_unit_option_fills_in_and_overrides(save):
    assert_reads_as_clean(save(IQU * 1e-3, column_units=None), unit="mK")
    assert_reads_as_clean(save(IQU * 1e-3, column_units="K"), unit="mK")


def test_sky_that_was_zeroed_is_no_sign_of_a_wrong_unit(save):
    patch = np.arange(IQU.shape[1]) < 500
    assert np.array_equal(read_map(save(IQU * patch)).valid, patch)


@pytest.mark.parametrize("level", [0, 2.7e6])
def test_a_constant_map_is_not_blamed_on_its_unit(save, level):
    with pytest.raises(CmbnetError, match="is constant") as caught:
        read_map(save(0 * IQU + level))
    assert "unit" not in str(caught.value).rpartition("fits")[2]


def test_iau_convention(save):
    assert_reads_as_clean(save(IQU * [[1], [1], [-1]], extra_header=[("POLCCONV", "IAU")]))


@pytest.mark.parametrize(("frame", "spelling"), [("C", "C"), ("C", "EQUATORIAL"), ("E", "Ecliptic")])
def test_other_frames(save, frame, spelling):
    rotated = made.observe(hp.Rotator(coord=["G", frame]).rotate_alm(ALM), NSIDE)
    path = save(rotated, extra_header=[("COORDSYS", spelling)])
    for stokes, truth in (("T", IQU[:1]), ("QU", IQU[1:])):
        assert np.std(read_map(path, stokes=stokes).values - truth) < 0.01 * truth.std()


def test_an_offset_in_q_and_u_does_not_survive_a_rotation(save):
    rotated = made.observe(hp.Rotator(coord=["G", "C"]).rotate_alm(ALM), 4 * NSIDE) + np.array([[0], [300], [-20]])
    sky = read_map(save(rotated, coord="C"), stokes="QU", nside=NSIDE, pixel_window=False)
    assert np.std(sky.values - IQU[1:]) < 0.05 * IQU[1:].std()


def test_bad_pixels_follow_a_rotation(tmp_path):
    rotated = made.observe(hp.Rotator(coord=["G", "C"]).rotate_alm(ALM), NSIDE)[0]
    rotated[hp.ang2pix(NSIDE, 266.4, -28.94, lonlat=True)] = np.nan
    sky = read_map(made.write_wmap(tmp_path / "w.fits", rotated, "W", frame="Equatorial"))
    assert 1 <= (~sky.valid).sum() <= 8
    assert set(np.flatnonzero(~sky.valid)) <= set(hp.query_disc(NSIDE, (1, 0, 0), np.radians(9)))


def test_finer_maps_get_the_working_pixel_window(save):
    """Averaging a much finer map is an independent way to give it a pixel window."""
    alm = made.cmb_alm(NSIDE)
    finest = made.observe(alm, 16 * NSIDE)
    path, averaged = save(hp.ud_grade(finest, 2 * NSIDE)), hp.ud_grade(finest, NSIDE)
    sampled = made.observe(alm, NSIDE)
    error = np.std(read_map(path, nside=NSIDE).values - averaged[0])
    assert error < 0.5 * np.std(sampled[0] - averaged[0])
    power = hp.anafast(read_map(path, nside=NSIDE).values[0])[12:17].sum()
    assert power == pytest.approx(hp.anafast(averaged[0])[12:17].sum(), rel=0.01)


def test_finer_point_samples_and_zero_levels(save):
    path = save(made.observe(ALM, 4 * NSIDE) + np.array([[2.7e4], [300], [-200]]))
    for stokes, truth in (("T", IQU[:1]), ("QU", IQU[1:])):
        difference = read_map(path, stokes=stokes, nside=NSIDE, pixel_window=False).values - truth
        assert np.all(difference.std(axis=1) < 2e-3 * truth.std())


@pytest.mark.parametrize("marker", [hp.UNSEEN, np.nan, np.inf, hp.UNSEEN * 1e-6])
def test_bad_pixels_stay_local(save, marker):
    fine = made.observe(ALM, 4 * NSIDE)[0]
    fine[[5, 20_000]] = marker
    sky = read_map(save(fine), nside=NSIDE, pixel_window=False)
    parents = hp.vec2pix(NSIDE, *hp.pix2vec(4 * NSIDE, [5, 20_000]))
    assert set(np.flatnonzero(~sky.valid)) == set(parents)
    np.testing.assert_allclose(sky.values[0, sky.valid], IQU[0, sky.valid], atol=0.5)


@pytest.mark.parametrize("nest", [False, True])
def test_partial_sky(save, nest):
    north = np.arange(IQU.shape[1]) < 1000
    cut = np.where(north, IQU, hp.UNSEEN)
    sky = read_map(save(hp.reorder(cut, r2n=True) if nest else cut, partial=True, nest=nest), stokes="QU")
    assert np.array_equal(sky.valid, north)
    np.testing.assert_allclose(sky.values, IQU[1:] * north, atol=1e-4)


def test_scaled_integers(tmp_path):
    path = made.write_table(tmp_path / "i.fits", {"SIGNAL": (np.round(IQU[0] * 50), "I", "uK")}, ORDERING="RING")
    fits.setval(path, "TSCAL1", value=0.02, ext=1)
    np.testing.assert_allclose(read_map(path).values, IQU[:1], atol=0.011)


def test_planck_layouts_at_mixed_nside(tmp_path):
    dust = 100 * made.cmb_alm(2 * NSIDE, seed=1)
    truth = {30: IQU, 143: IQU, 545: made.observe(dust, NSIDE)}
    paths = [
        made.write_planck(tmp_path / "LFI.fits", IQU, 30),
        made.write_planck(tmp_path / "HFI.fits", made.observe(ALM, 2 * NSIDE), 143),
        made.write_planck(tmp_path / "submm.fits", made.observe(dust, 2 * NSIDE), 545),
    ]
    maps = read_observations(paths, PLANCK.select(("30", "143", "545")), pixel_window=False).maps
    for band, iqu in zip(maps, truth.values(), strict=True):
        assert np.std(band - iqu[:1]) < 2e-3 * iqu[0].std()
    polarized = read_observations(paths[:2], PLANCK.select(("30", "143")), stokes="QU", pixel_window=False).maps
    assert np.std(polarized - IQU[1:]) < 0.02 * IQU[1:].std()
    with pytest.raises(CmbnetError, match="has only the columns I_STOKES, HITS, II_COV"):
        read_map(paths[2], stokes="QU")


def test_order_and_number_of_bands(tmp_path, save):
    pair = PLANCK.select(("100", "143"))
    planck = [
        made.write_planck(tmp_path / f"{name}.fits", IQU, ghz) for name, ghz in (("a", 100), ("b", 143), ("c", 217))
    ]
    wmap = [made.write_wmap(tmp_path / f"w{index}.fits", IQU[0], band) for index, band in enumerate(("K", "Ka"))]
    named = [save(name=f"band_{ghz}.fits") for ghz in (100, 143)]
    k_ka = load_instrument("wmap9").select(("K", "Ka"))
    for paths, instrument, message in (
        (planck, pair, "3 files.*100, 143"),
        (planck[1::-1], pair, "b.fits is band 143 by its header"),
        (planck[::2], pair, "c.fits is at 217 GHz"),
        (wmap[::-1], k_ka, "w1.fits is band Ka-band"),
        (named[::-1], pair, "band_143.fits is band 143 by its name"),
        (named[:1] * 2, pair, "given twice"),
    ):
        with pytest.raises(CmbnetError, match=message):
            read_observations(paths, instrument)
    np.testing.assert_allclose(read_observations(wmap, k_ka).maps[1], IQU[:1], atol=1e-3)


def _cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def _flip_gzip_byte(path):
    packed = bytearray(gzip.compress(gzip.decompress(path.read_bytes()), compresslevel=0))
    packed[-5000] ^= 1
    path.write_bytes(packed)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("m.fits", lambda path: fits.delval(path, "TUNIT1", ext=1), "no unit.*unit="),
        ("m.fits", lambda path: fits.setval(path, "TUNIT1", value="mK", ext=1), "can't be in mK.*unit="),
        ("m.fits", lambda path: fits.setval(path, "TUNIT1", value="nK", ext=1), "can't be in nK.*unit="),
        ("m.fits", lambda path: fits.setval(path, "TUNIT1", value="counts", ext=1), "'counts' is unknown"),
        ("m.fits", lambda path: fits.setval(path, "TUNIT1", value="MJy/sr", ext=1), "frequency is unknown"),
        ("m.fits", lambda path: fits.delval(path, "ORDERING", ext=1), "no ORDERING.*RING or NESTED"),
        ("m.fits", lambda path: fits.setval(path, "NSIDE", value=16384, ext=1), "limit of 8192"),
        ("m.fits", lambda path: fits.setval(path, "NSIDE", value=32, ext=1), "not a HEALPix map"),
        ("m.fits", lambda path: fits.setval(path, "COORDSYS", value="horizon", ext=1), "unknown frame"),
        ("m.fits", lambda path: fits.writeto(path, np.ones((48, 64)), overwrite=True), "not a HEALPix map.*image"),
        ("m.fits", lambda path: path.write_text("1 2 3"), "not a FITS file"),
        ("m.fits", lambda path: path.write_bytes(path.read_bytes()[:3000]), "truncated"),
        ("m.fits", lambda path: hp.write_map(path, IQU[0] * np.nan, column_units="K", overwrite=True), "only UNSEEN"),
        ("m.fits", lambda path: hp.write_map(path, IQU[0, :768], overwrite=True), "Nside 8, coarser than the 16"),
        ("m.fits", Path.unlink, "no such file"),
        ("m.fits", _cut_short, "truncated"),
        ("m.fits.gz", _cut_short, "truncated"),
        ("m.fits.gz", _flip_gzip_byte, "damaged"),
    ],
)
def test_errors_name_the_file_in_one_line(save, name, spoil, message):
    path = save(name=name)
    spoil(path)
    with pytest.raises(CmbnetError, match=message) as caught:
        read_map(path, nside=NSIDE)
    assert name in str(caught.value) and "\n" not in str(caught.value)


def test_a_map_too_large_for_memory(save, monkeypatch):
    path = save()
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))
    with pytest.raises(CmbnetError, match="GB of memory"):
        read_map(path)


def test_written_maps_read_back_in_healpy_and_here(tmp_path):
    valid, path = IQU[0] > -50, tmp_path / "cmb.fits"
    extra = {"Q_SIGMA": np.abs(IQU[0]), "OUTSIDE": IQU[0] > 50}
    text = "é'/\n" + "long " * 40
    write_map(
        path, IQU[1:], fields="QU", valid=valid, fwhm_arcmin=7.27, pixel_window=False, extra=extra, cards={"A": text}
    )
    (q, _, _, outside), header = hp.read_map(path, field=None, h=True)
    np.testing.assert_allclose(q, np.where(valid, IQU[1], hp.UNSEEN), rtol=1e-6)
    assert np.array_equal(outside, extra["OUTSIDE"])
    assert dict(header)["A"].encode().decode("unicode_escape") == text.rstrip()
    sky = read_map(path, stokes="QU")
    assert (sky.fwhm_arcmin, sky.pixel_window) == (7.27, False)
    assert np.array_equal(sky.valid, valid)
    with pytest.raises(CmbnetError, match="give one with I_STOKES"):
        read_map(path)


def table_of(path, columns, **cards):
    """A file of (name, values) in µK."""
    return made.write_table(path, {n: (v, "E", "uK") for n, v in columns}, **{"ORDERING": "RING", **cards})


@pytest.mark.parametrize("options", [{}, {"nside": 8}, {"frame": "C"}], ids=["as is", "resampled", "rotated"])
@pytest.mark.parametrize("stokes", ["T", "QU"])
def test_zeros_around_a_patch_are_as_unseen(save, options, stokes):
    patch = hp.pix2vec(NSIDE, np.arange(IQU.shape[1]))[0] > 0.2
    zeroed, unseen = (
        read_map(save(np.where(patch, IQU + 500, fill)), stokes=stokes, **options) for fill in (0, hp.UNSEEN)
    )
    assert 0.25 < zeroed.valid.mean() < 0.41 and np.array_equal(zeroed.valid, unseen.valid)
    assert np.array_equal(zeroed.values, unseen.values)
    assert read_map(save(IQU * patch), check=False, keep_zeros=True).valid.all()


@pytest.mark.parametrize(
    ("cards", "frame"),
    [
        ({"COORD": "E"}, "E"), ({"COORD": "C"}, "C"), ({"COORDSYS": "unknown", "COORD": "E"}, "E"),
        ({"COORDSYS": "icrs"}, "C"), ({"RADESYS": "ICRS"}, "C"), ({"RADESYS": "FK5", "COORDSYS": "G"}, "G"),
        ({"COORDSYS": "ECLIPTIC", "COORD": "E"}, "E"), ({"COORDSYS": "UNKNOWN"}, None), ({}, None),
    ],
)  # fmt: skip
def test_frame_cards(save, cards, frame):
    table = open_table(save(extra_header=list(cards.items())))
    assert (table.frame, table.frame_stated) == (frame or "G", frame is not None)


@pytest.mark.parametrize("cards", [[], [("COORDSYS", "G")], [("COORDSYS", "horizon")]])
def test_frame_option_states_or_replaces(save, cards):
    path = save(made.observe(hp.Rotator(coord=["G", "E"]).rotate_alm(ALM), NSIDE), extra_header=cards)
    assert np.std(read_map(path, frame="ecliptic").values - IQU[:1]) < 0.01 * IQU[0].std()
    with pytest.raises(CmbnetError, match="unknown frame up"):
        read_map(path, frame="up")


@pytest.mark.parametrize(
    "names",
    [
        "I_MEAN Q_MEAN U_MEAN I_RMS Q_RMS U_RMS", "I_RMS I_MEAN Q_STDDEV Q_MEAN U_STDDEV U_MEAN", "U Q T",
        "HITS map_I map_Q map_U", "UNKNOWN1 UNKNOWN2 UNKNOWN3", "I_143 Q_143 U_143 II QQ UU",
        "I_STOKES_INP I_STOKES Q_STOKES U_STOKES TMASK",
    ],
)  # fmt: skip
def test_column_layouts(tmp_path, names):
    rows = {"I": 0, "T": 0, "1": 0, "Q": 1, "2": 1, "U": 2, "3": 2}
    columns = []
    for name in names.split():
        other = re.search("RMS|STD|HITS|II|QQ|UU|INP|MASK", name)
        columns.append((name, np.abs(IQU[0]) if other else IQU[rows[re.sub("map_|UNKNOWN", "", name)[0]]]))
    assert_reads_as_clean(table_of(tmp_path / "m.fits", columns))


def test_errors_of_a_posterior_are_not_polarization(tmp_path):
    path = table_of(tmp_path / "m.fits", zip(("I_MEAN", "I_RMS", "I_STDDEV"), IQU, strict=True))
    np.testing.assert_allclose(read_map(path).values, IQU[:1], atol=1e-3)
    with pytest.raises(CmbnetError, match="only the columns I_MEAN, I_RMS, I_STDDEV"):
        read_map(path, stokes="QU")


@pytest.mark.parametrize("names", [("DUST", "SYNC", "FREE"), ("I_100", "I_143", "I_217")])
def test_several_maps_in_a_table_need_a_column(tmp_path, names):
    path = table_of(tmp_path / "m.fits", zip(names, IQU[::-1], strict=True))
    for stokes in ("T", "QU"):
        with pytest.raises(CmbnetError, match=f"choose, as in .*:{names[0]}"):
            read_map(path, stokes=stokes)
    np.testing.assert_allclose(read_map(f"{path}:{names[2].lower()}").values, IQU[:1], atol=1e-3)
    np.testing.assert_allclose(read_map(f"{path}:{names[1]}+{names[0]}", stokes="QU").values, IQU[1:], atol=1e-4)


def test_each_column_has_its_own_unit(save):
    assert_reads_as_clean(save(IQU * [[1e-6], [1e-3], [1]], column_units=["K", "mK", "uK"]))


@pytest.mark.parametrize("name", ["m.fits", "m.fits.gz"])
def test_several_extensions(tmp_path, name):
    def extension(label, column, values):
        columns = [fits.Column("NOTE", "3A", array=["abc"] * len(values)), fits.Column(column, "E", "uK", array=values)]
        return fits.BinTableHDU.from_columns(columns, fits.Header({"ORDERING": "RING"}), name=label)

    path = tmp_path / name
    parts = [fits.PrimaryHDU(np.ones((3, 3))), extension("BEAM_TF", "INT_BEAM", np.ones(100))]
    parts += [extension("NOISE", "I_STOKES", IQU[1]), extension("COMP-MAP", "I_STOKES", IQU[0])]
    fits.HDUList(parts).writeto(path)
    np.testing.assert_allclose(read_map(path).values, IQU[:1], atol=1e-3)
    fits.HDUList([*parts, extension("DUST", "I_STOKES", 2 * IQU[0])]).writeto(path, overwrite=True)
    with pytest.raises(CmbnetError, match=r"extensions 3 \(COMP-MAP\), 4 \(DUST\): choose"):
        read_map(path)
    for part, factor in (("comp-map", 1), ("4", 2), ("DUST:I_STOKES", 2)):
        np.testing.assert_allclose(read_map(f"{path}:{part}").values, factor * IQU[:1], atol=1e-3)


@pytest.mark.parametrize(
    ("cards", "message"),
    [
        ({"COORDSYS": "G", "COORD": "E"}, "two frames"),
        ({"COORDSYS": "G", "primary": {"COORDSYS": "C"}}, "two frames"),
        ({"primary": {"ORDERING": "NESTED"}}, "ORDERING = RING and ORDERING = NESTED"),
        ({"ORDERING": "NESTED"}, "values are in RING order"),
        ({"INDXSCHM": "EXPLICIT", "NSIDE": NSIDE}, "lists no pixels"),
        ({"PIXTYPE": "GLESP"}, "PIXTYPE is GLESP"),
        ({"POLCCONV": "WMAP?"}, "COSMO or IAU"),
    ],
)
def test_headers_that_contradict_themselves_or_their_table(tmp_path, cards, message):
    path = table_of(tmp_path / "m.fits", zip("IQU", IQU, strict=True), **cards)
    with pytest.raises(CmbnetError, match=message):
        read_map(path), read_map(path, stokes="QU")


def test_a_pixel_that_is_listed_twice(tmp_path):
    columns = {"PIXEL": (np.arange(1000) % 999, "J", None), "T": (IQU[0, :1000], "E", "uK")}
    with pytest.raises(CmbnetError, match="a pixel twice"):
        read_map(made.write_table(tmp_path / "m.fits", columns, ORDERING="RING", NSIDE=NSIDE))


@pytest.mark.parametrize("nside", [16, 64])
def test_nested_values_are_told_from_ring_ones(save, nside):
    sky = made.observe(made.cmb_alm(2 * nside), nside)[0]
    everywhere, rng = np.ones(sky.size, bool), np.random.default_rng(0)
    with pytest.raises(CmbnetError, match="values are in NESTED order"):
        read_map(save(hp.reorder(sky, r2n=True)))
    for noise_uk in (0, 30, 3000):
        for valid in (everywhere, np.arange(sky.size) < sky.size // 4):
            assert not seems_nested(sky + rng.normal(0, noise_uk, sky.size), valid)
    x, _, z = hp.pix2vec(nside, np.arange(sky.size))
    for valid in (everywhere, np.abs(z) < 0.1):
        assert not seems_nested(sky * np.exp(8 * x), valid) and not seems_nested(sky + 1e6 / (np.abs(z) + 0.01), valid)


@pytest.mark.parametrize(
    ("key", "card", "arcmin"),
    [
        ("BEAMSIZE", 10, 10), ("BEAMSIZE", (0.5, "[deg]"), 30), ("FWHM", (1.0, "[degree] of the beam"), 60),
        ("FWHM", (600, "arcsec"), 10), ("FWHM", (np.radians(1), "radians"), 60), ("FWHM", "10 arcmin", 10),
        ("BMAJ", 0.25, 15), ("FWHM", 60, 60), ("FWHM", 7.3, 7.3), ("FWHM", 0.12, 7.2), ("FWHM", (-1, "deg"), None),
        ("BEAM", "gaussian", None),
    ],
)  # fmt: skip
def test_beam_cards(tmp_path, key, card, arcmin):
    path = table_of(tmp_path / "m.fits", [("T", IQU[0])], **{key: card})
    assert read_map(path, band=PLANCK.select(("143",)).bands[0]).fwhm_arcmin == pytest.approx(arcmin)


def test_a_beam_without_a_unit_is_not_guessed(tmp_path):
    path = table_of(tmp_path / "m.fits", [("T", IQU[0])], FWHM=1.0)
    assert open_map(path).fwhm_arcmin is None
    with pytest.raises(CmbnetError, match="FWHM = 1 with no unit"):
        open_map(path, band=PLANCK.bands[4])


@pytest.mark.parametrize("ghz", [30, 143, 353, 545])
def test_rj_maps_are_converted_over_the_bandpass(save, ghz):
    """The band reads the CMB's T_RJ weighted by the power that it takes in, by astropy's conversions."""
    samples = np.linspace(0.85 * ghz, 1.15 * ghz, 201) * units.GHz
    cmb = (1 * units.uK).to("Jy/sr", units.thermodynamic_temperature(samples, 2.7255 * units.K))
    rj = (1 * units.uK).to("Jy/sr", units.brightness_temperature(samples))
    gain = float(np.trapezoid(cmb) / np.trapezoid(rj))
    entry = {"ghz": ghz, "fwhm_arcmin": 5, "depth_uk_arcmin": 30, "bandpass": [(nu, 1) for nu in samples.value]}
    band = load_instrument({"bands": [entry]}).bands[0]
    sky = read_map(save(IQU * gain, column_units="uK_RJ"), band=band)
    np.testing.assert_allclose(sky.values, IQU[:1], atol=2e-3)


@pytest.mark.parametrize("nside", [8, 64])
@pytest.mark.parametrize("band", [PLANCK.bands[index] for index in (0, 4, 6, 8)], ids=lambda band: band.name)
def test_amplitudes_of_arrays(nside, band):
    """Lensing's B modes alone are the faintest sky, and the Galactic plane the brightest."""
    rng, z = np.random.default_rng(nside), hp.pix2vec(nside, np.arange(12 * nside**2))[2]
    cmb = made.observe(made.cmb_alm(2 * nside), nside)[:1]
    lensing = rng.normal(0, 5 / hp.nside2resol(nside, arcmin=True), (2, z.size))
    quiet_uk = {"30": 30, "143": 15, "353": 250, "857": 2e5}[band.name]
    galaxy = quiet_uk / (np.abs(z) + 0.01) * np.exp(0.5 * rng.standard_normal(z.size))
    noise_uk = band.depth_uk_arcmin / hp.nside2resol(nside, arcmin=True)
    for sky in (cmb, cmb + galaxy, cmb + 3367 * z, lensing, lensing + 0.05 * galaxy * np.sign(lensing)):
        for level in (0, 1, 5):
            maps = sky + level * rng.normal(0, noise_uk, sky.shape)
            for valid in (z > -2, z > 0.8, np.abs(z) < 0.05):
                check_amplitude(maps, valid, "band", ghz=band.ghz, noise_uk=noise_uk)
            with pytest.raises(CmbnetError, match="band can't be in µK_CMB"):
                check_amplitude(maps * 1e-6, z > -2, "band", ghz=band.ghz, noise_uk=noise_uk)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("a b c", None),
        ("sky_100_mc_143 sky_143_mc_143 sky_217_mc_143", None),
        ("low_n100 mid_seed217 high_00143", None),
        ("a_100 b_100 c_100", None),
        ("100x143 143x217 217", None),
        ("low mid sky_143", "sky_143.fits is band 143 by its name"),
        ("sky_070 sky_143 sky_217", "sky_070.fits is band 70 by its name"),
        ("HFI_SkyMap_143_2048_R3.01 HFI_SkyMap_100_2048_R3.01 c", "band 143 by its name"),
        ("a_100GHz b_150GHz c_600GHz", "at 600 GHz by its name"),
    ],
)
def test_names_are_checked_against_the_bands(save, names, message):
    paths = [save(name=f"{name}.fits") for name in names.split()]
    instrument = PLANCK.replace(default_bands=("100", "143", "217"))
    if message is None:
        assert [table.path for table in open_band_tables(paths, instrument)] == paths
    else:
        with pytest.raises(CmbnetError, match=message):
            open_band_tables(paths, instrument)


def test_a_letter_in_a_name_is_a_band_only_among_other_bands(save):
    wmap = load_instrument("wmap9").select(("Q", "V"))
    assert len(open_band_tables([save(name="first.fits"), save(name="second_q.fits")], wmap)) == 2
    with pytest.raises(CmbnetError, match="band V by its name"):
        open_band_tables([save(name=f"imap_r9_9yr_{band}_v5.fits") for band in "VQ"], wmap)


def test_real_maps(sky_data):
    wmap = load_instrument("wmap9")
    paths = [sky_data / f"wmap9/wmap_band_smth_imap_r7_9yr_{band}_v5.fits" for band in wmap.names]
    np.testing.assert_allclose(
        read_observations(paths, wmap).maps[:, 0], [1e3 * hp.read_map(p) for p in paths], rtol=1e-6
    )
    dust = next(sky_data.glob("planck/HFI_SkyMap_857*"))
    converted = read_observations([dust], PLANCK.select(("857",))).maps[0, 0]
    np.testing.assert_allclose(converted, hp.read_map(dust) * 1e6 / 2.27, rtol=1e-6)
    others = [(path, stokes, "mK") for path in sky_data.glob("wmap7/*") for stokes in ("T", "QU")]
    others += [(sky_data / "planck/map_smica_nside_128.fits", "T", "uK"), *((path, "T", "mK") for path in paths)]
    for path, stokes, unit in others:
        assert read_map(path, stokes=stokes, unit=unit).valid.all()
        for wrong in {"K", "mK", "uK"} - {unit}:
            with pytest.raises(CmbnetError, match="can't be in"):
                read_map(path, stokes=stokes, unit=wrong)
