"""What an analysis of B modes starts from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.observations import Observations
from cmbnet.prediction.inputs import Inputs
from cmbnet.spectra.weights import variance_from_halves
from cmbnet.sphere.masks import BUILT_IN
from cmbnet.tensors.depth import Source, read_taper, variance_from_hits


@dataclass(frozen=True, eq=False)
class Given:
    """Maps and halves that keep the same sky; and at their Nside the noise's relative variance and the mask's taper."""

    whole: Observations
    halves: Sequence[Observations]
    variance: np.ndarray
    taper: np.ndarray

    @classmethod
    def read(
        cls, inputs: Inputs, mask: Source | None, hits: Source | None, *, pixel_window: bool, calibrate: bool
    ) -> Self:
        if len(inputs.instrument.bands) < 3:
            raise CmbnetError("r needs three bands or more, to tell the CMB from both dust and synchrotron")
        taper = read_taper(BUILT_IN if mask is None else mask, inputs.nside, inputs.frame)
        variance = None if hits is None else variance_from_hits(hits, inputs.nside, inputs.frame)
        inputs.masks += [taper > 0] if variance is None else [taper > 0, np.isfinite(variance)]
        whole, (first, second) = inputs.read(pixel_window=pixel_window, calibrate=calibrate)
        whole = whole.within(first.kept & second.kept)
        if variance is None:
            variance = variance_from_halves(first.maps, second.maps, whole.kept)
        variance = np.ones(taper.size) if variance is None else variance
        whole = whole.within(np.isfinite(variance))
        return cls(whole, [half.within(whole.kept) for half in (first, second)], variance, taper)
