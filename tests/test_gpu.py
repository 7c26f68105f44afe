import dataclasses

import numpy as np
import pytest
import torch

from cmbnet.cleaners.networks import build_network
from cmbnet.cleaners.networks.images import Images
from cmbnet.inference import load_model
from cmbnet.simulation.skies import Simulator
from cmbnet.training.fit import train
from cmbnet.units import pixel_arcmin

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_noise_is_drawn_on_the_device(tiny, data_dir):
    batches = Images(tiny("nside=32", "noise=white").survey, "train", data_dir, batch=2)
    (clean,) = batches.stream([0], threads=2, device=torch.device("cuda", 0))
    assert clean["images"].is_pinned()
    noisy = batches.finish({name: x.cuda() for name, x in clean.items()})
    assert noisy["images"].is_cuda
    depths = (noisy["images"].cpu() - clean["images"]).numpy().std(axis=(3, 4)).mean(axis=(0, 2)) * pixel_arcmin(32)
    np.testing.assert_allclose(depths, [77.4, 33, 46.8, 153.6], rtol=0.03)


@pytest.mark.parametrize(("name", "compiled"), [("hybrid", False), ("unet5", False), ("unet5_paper", True)])
def test_a_gpu_is_used_and_its_mixed_precision_agrees_with_float32_on_a_cpu(tiny, data_dir, tmp_path, name, compiled):
    run = tiny(f"model={name}", "nside=32", "model.steps=20", "trainer=auto", f"trainer.compile={compiled}")
    best = train(run, tmp_path, data_dir=data_dir)
    on_gpu, on_cpu = load_model(best), load_model(best, device="cpu")
    assert on_gpu.provenance["trained_on"] == torch.cuda.get_device_name()
    mixed = build_network(run.model.network, run.survey).eval().cuda()
    mixed.load_state_dict(on_gpu.network.state_dict())

    maps, cmb = Simulator(run.survey).simulate("test", 0)
    fast, plain = dataclasses.replace(on_gpu, network=mixed).clean(maps).cmb, on_cpu.clean(maps).cmb
    assert np.median(np.abs(fast - plain)) < 0.1 * np.median(np.abs(plain - cmb))
