"""The kinds of network. Each brings its own way to prepare examples and to clean a sky."""

from collections.abc import Callable

import torch
from torch import nn

from cmbnet.cleaners.networks.any_instrument import AnyInstrumentNetwork
from cmbnet.cleaners.networks.base import Network
from cmbnet.cleaners.networks.custom import CustomNetwork
from cmbnet.cleaners.networks.hybrid import HybridNetwork
from cmbnet.cleaners.networks.unet import ResidualUNetNetwork, UNetNetwork
from cmbnet.nets.settings import AnyInstrumentSettings, CustomSettings, HybridSettings, NetworkSettings, UNetSettings
from cmbnet.rng import generator
from cmbnet.simulation.survey import Survey

__all__ = ["ModuleSource", "Network", "build_network"]

type ModuleSource = str | Callable[..., nn.Module]
"""A user's class or factory, or its dotted name."""


def build_network(settings: NetworkSettings, survey: Survey, *, source: ModuleSource | None = None) -> Network:
    """A new network, whose weights depend on the survey's seed alone.

    A custom one is built from `source`, never from the name in its settings, which may come from a checkpoint.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(generator(survey.seed, "weights").integers(2**63)))
        match settings:
            case HybridSettings():
                return HybridNetwork(settings, survey)
            case UNetSettings(linear_path=True):
                return ResidualUNetNetwork(settings, survey)
            case AnyInstrumentSettings():
                return AnyInstrumentNetwork(settings, survey)
            case UNetSettings():
                return UNetNetwork(settings, survey)
            case CustomSettings():
                return CustomNetwork(settings, survey, source)
