import dataclasses

import numpy as np
import pytest
import torch

from cmbnet.inference import load_model
from cmbnet.nets.network import Network
from cmbnet.simulation.skies import Simulator
from cmbnet.training.data import SkyData
from cmbnet.training.fit import train
from cmbnet.units import pixel_arcmin

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_noise_is_drawn_on_the_device(tiny, data_dir):
    data = SkyData(tiny("model=unet5", "nside=32"), data_dir)
    clean = data.training[0]
    noisy = data.transfer_batch_to_device({k: torch.as_tensor(x) for k, x in clean.items()}, torch.device("cuda"), 0)
    assert noisy["images"].is_cuda
    depths = (noisy["images"].cpu().numpy() - clean["images"]).std(axis=(0, 2, 3, 4)) * pixel_arcmin(32)
    np.testing.assert_allclose(depths, [77.4, 33, 46.8, 153.6], rtol=0.03)


@pytest.mark.parametrize(("name", "compiled"), [("hybrid", False), ("unet5", False), ("unet5", True)])
def test_a_gpu_is_used_and_its_mixed_precision_agrees_with_float32_on_a_cpu(tiny, data_dir, tmp_path, name, compiled):
    run = tiny(f"model={name}", "nside=32", "model.steps=20", "trainer=auto", f"trainer.compile={compiled}")
    best = train(run, tmp_path, data_dir=data_dir)
    on_gpu, on_cpu = load_model(best), load_model(best, device="cpu")
    assert on_gpu.provenance["trained_on"] == torch.cuda.get_device_name()
    mixed = Network(run.model.network, bands=4, fields="T").eval().cuda()
    mixed.load_state_dict(on_gpu.network.state_dict())

    maps, cmb = Simulator(run.survey).simulate("test", 0)
    fast, plain = dataclasses.replace(on_gpu, network=mixed).clean(maps).cmb, on_cpu.clean(maps).cmb
    assert np.median(np.abs(fast - plain)) < 0.1 * np.median(np.abs(plain - cmb))
