import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

from cmbnet.cleaners.networks import build_network
from cmbnet.inference import load_model
from cmbnet.nets.linear import LinearPath
from cmbnet.nets.windows import in_windows
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import Simulator
from cmbnet.training.fit import train

SMALL = [
    "model=unet5",
    "sky=fixed",
    "instrument=planck_ideal",
    "noise=white",
    "model.network.crop=16",
    "model.network.channels=[16,16]",
    "model.network.encoder_kernels=[4,4]",
    "model.network.decoder_kernels=[4,2]",
]


def test_the_linear_path_finds_the_least_squares_error():
    torch.manual_seed(0)
    cmb, galaxy, base_noise, free_noise = torch.randn(4, 64, 1, 32, 32)
    # A Galaxy of unit variance, of which the base holds 3 and a second channel 1, with unit noise in each.
    maps = torch.stack([100 * cmb + 3 * galaxy + base_noise, galaxy + free_noise], dim=1)
    path = LinearPath(2)
    path.fit(maps[:32], 100 * cmb[:32], torch.ones(32, 32, 32, dtype=torch.bool))
    estimate, error, _ = path(maps[32:])
    assert (estimate - 100 * cmb[32:]).var() == pytest.approx(1 + 3**2 / 2, rel=0.03)
    assert error.square().mean() == pytest.approx(1 + 3**2 / 2, rel=0.1)
    # The faint sky isn't smoothed, so the CMB passes unchanged.
    maps[:, 0] += cmb
    torch.testing.assert_close(path(maps[32:]).estimate - estimate, cmb[32:], atol=1e-3, rtol=0)


@pytest.mark.parametrize("shape", [(16, 16), (17, 5), (40, 61)])
def test_windows_cover_every_pixel_of_any_image(shape):
    images = torch.randn(2, 3, *shape)

    def network(windows):
        assert max(windows.shape[-2:]) <= 16
        return 2 * windows[:, :1]

    torch.testing.assert_close(in_windows(network, images, 16), 2 * images[:, :1])


def test_every_crop_has_other_noise_at_the_instruments_depth(tiny, data_dir):
    run = tiny(*SMALL, "skies.train=1", "region=0", "nside=32", "model.network.crop=32")
    network = build_network(run.model.network, run.survey)
    crops = network.training_batches(data_dir, size=2)
    noises = np.stack([crops[draw]["images"] for draw in range(0, 1280, 64)]) - crops.skies.read(0)[:-1]
    assert not np.isclose(noises[:, 0], noises[:, 1]).all(axis=(1, 2, 3, 4)).any()
    assert np.abs(np.corrcoef(noises[:, 0].reshape(20, -1)) - np.eye(20)).max() < 0.1
    # The base is the inverse-variance mean of the bands, whose beams hardly matter at this Nside.
    expected = np.sum(np.array([77.4, 33, 46.8, 153.6]) ** -2) ** -0.5 / (60 * np.degrees(np.sqrt(np.pi / 3)) / 32)
    assert noises[:, :, 0].std(axis=(-2, -1)).mean() == pytest.approx(expected, rel=0.03)


def test_the_unet_improves_on_its_linear_path_and_its_statistics_freeze(tiny, data_dir, tmp_path):
    run, variances = tiny(*SMALL, "skies.train=16", "model.steps=200", "model.batch=8", "model.lr=0.01"), []
    watch = LambdaCallback(
        on_train_batch_end=lambda _, module, *__: variances.append(
            float(module.network.body.encoder[0].norm.running_var[0])
        )
    )
    model = load_model(train(run, tmp_path, data_dir=data_dir, callbacks=[watch]))
    assert len(set(variances[:60])) == 60 and len(set(variances[59:])) == 1

    maps, cmb = Simulator(run.survey).simulate("test", 0)
    maps += open_noise(run.survey, data_dir).draw("test", 0)
    trained = np.var(model.clean(maps, calibrate=False).cmb - cmb)
    model.network.body.start_from_zero()
    assert trained < np.var(model.clean(maps, calibrate=False).cmb - cmb) < 0.01 * np.var(maps[1] - cmb)
