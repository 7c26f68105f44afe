import copy
import runpy
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from torch.testing import assert_close

from cmbnet.errors import CmbnetError
from cmbnet.nets import precision
from cmbnet.nets.convolutions import double, halve
from cmbnet.nets.unet import UNet

plain_unet = runpy.run_path(str(Path(__file__).with_name("plain_unet.py")))
PlainUNet, PAPER = plain_unet["PlainUNet"], plain_unet["PAPER"]

# At 16 × 16, its stages between them take every way of computing a convolution.
SMALL = {"channels": [16, 32, 64], "encoder_kernels": [5, 4, 4], "decoder_kernels": [4, 5, 5]}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def bfloat16_cpu(monkeypatch):
    monkeypatch.setattr(precision, "_CPU_HAS_BFLOAT16", True)


def twins(**options):
    """A plain float64 network with no parameter at its initial value, and ours with the same state."""
    plain, ours = PlainUNet(3, 2, **SMALL), UNet(3, 2, **SMALL, **options)
    for parameter in plain.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.2 * torch.randn_like(parameter)
    plain.encoder[1].prelu.weight.data.fill_(-0.3)
    ours.load_state_dict(plain.state_dict())
    return plain.double(), ours


def gradients(net):
    return torch.cat([parameter.grad.flatten().double().cpu() for parameter in net.parameters()])


def relative_error(found, truth):
    return ((found.cpu() - truth).norm() / truth.norm()).item()


@pytest.mark.parametrize(("model", "count"), [("unet8", 100_689_681), ("unet5", 6_265_419)])
def test_parameter_counts_are_the_papers(model, count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in UNet(4, 1, **PAPER[model]).parameters()) == count


@pytest.mark.parametrize("kernel", range(2, 8))
@pytest.mark.parametrize(("fine", "coarse"), [(3, 5), (16, 5), (16, 48)])
def test_convolutions_equal_torchs(kernel, fine, coarse):
    weight = torch.randn(coarse, fine, kernel, kernel, dtype=torch.float64)
    large, small = torch.randn(2, fine, 6, 8).double(), torch.randn(2, coarse, 3, 4).double()
    padding = (kernel - 1) // 2
    assert_close(halve(large, weight), functional.conv2d(large, weight, None, 2, padding))
    assert_close(double(small, weight), functional.conv_transpose2d(small, weight, None, 2, padding, kernel % 2))


@pytest.mark.parametrize("device", DEVICES)
def test_outputs_gradients_and_statistics_equal_the_plain_networks(device):
    plain, ours = twins(mixed_precision=False)
    ours.to(device, torch.float64)
    for training in (True, True, False):
        images, direction = torch.randn(2, 3, 16, 16).double(), torch.randn(2, 2, 16, 16).double()
        expected, found = plain.train(training)(images), ours.train(training)(images.to(device)).cpu()
        expected.backward(direction)
        found.backward(direction)
        assert_close(found, expected)
        assert_close(gradients(ours), gradients(plain))
    for name, statistic in plain.named_buffers():
        if "running" in name:
            assert_close(ours.get_buffer(name).cpu(), statistic)


@pytest.mark.parametrize("device", DEVICES)
def test_mixed_precision_stays_close_to_float64(device, bfloat16_cpu):
    plain, ours = twins()
    autocast, errors = copy.deepcopy(plain).float(), []
    ours.to(device)
    # Rounding moves a few values across PReLU's kink, so gradients are judged against torch's own mixed precision.
    # In any one batch, chance decides which of the two is closer.
    for images in torch.randn(60, 2, 3, 16, 32):
        for net in (plain, ours, autocast):
            net.zero_grad()
        expected, found = plain(images.double()), ours(images.to(device))
        expected.square().mean().backward()
        found.square().mean().backward()
        assert found.dtype == torch.float32
        assert relative_error(found, expected) < 0.02
        with torch.autocast("cpu", torch.bfloat16):
            autocast(images).float().square().mean().backward()
        errors.append([relative_error(gradients(net), gradients(plain)) for net in (ours, autocast)])
    own, torchs = torch.tensor(errors).mean(dim=0)
    assert own < torchs


@pytest.mark.parametrize("device", DEVICES)
def test_a_bright_galaxy_can_cancel_in_the_first_layer(device, bfloat16_cpu):
    net = UNet(3, 2, **SMALL).to(device)
    weight = net.encoder[0].conv.weight.data
    weight -= weight.mean(dim=1, keepdim=True)
    faint, galaxy = 100 * torch.randn(2, 3, 32, 32, device=device), 1e6 * torch.rand(2, 1, 32, 32, device=device)
    with torch.autocast(device, torch.bfloat16):  # a caller's autocast must not reach the raw maps either
        assert relative_error(net(faint + galaxy), net(faint).cpu()) < 0.02


def test_cpus_without_bfloat16_compute_in_float32(monkeypatch):
    monkeypatch.setattr(precision, "_CPU_HAS_BFLOAT16", False)
    plain, ours = twins()
    images = torch.randn(2, 3, 16, 16)
    assert relative_error(ours(images), plain(images.double())) < 1e-5


@given(batch=st.integers(1, 2), height=st.integers(1, 20), width=st.integers(1, 20))
def test_any_image_size_trains(batch, height, width):
    net = UNet(2, 3, **SMALL)
    cleaned = net(torch.randn(batch, 2, height, width))
    cleaned.abs().mean().backward()
    assert cleaned.shape == (batch, 3, height, width)
    assert gradients(net).isfinite().all()
    assert all(statistic.isfinite().all() for statistic in net.buffers())


def test_padding_does_not_shift_the_image():
    plain, ours = twins(mixed_precision=False)
    images = torch.randn(1, 3, 11, 14)
    expected = plain.eval()(functional.pad(images, (0, 2, 0, 5)).double())[..., :11, :14]
    assert relative_error(ours.eval()(images), expected) < 1e-5


def test_it_compiles_to_one_graph():
    eager = UNet(2, 1, channels=[16, 32], encoder_kernels=[4, 4], decoder_kernels=[4, 2], mixed_precision=False)
    traced, images = copy.deepcopy(eager), torch.randn(2, 2, 8, 8)
    torch.compile(traced, backend="aot_eager", fullgraph=True)(images).square().mean().backward()
    eager(images).square().mean().backward()
    assert relative_error(gradients(traced), gradients(eager)) < 1e-5
    assert_close(traced.state_dict(), eager.state_dict())


@pytest.mark.parametrize("change", [{"channels": [8]}, {"channels": [8, 0, 8]}, {"decoder_kernels": [4, 4, 1]}])
def test_impossible_shapes_are_refused(change):
    with pytest.raises(CmbnetError, match="channel"):
        UNet(4, 1, **{**SMALL, **change})
