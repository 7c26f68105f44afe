"""Add a foreground of your own to any kind of sky. From this folder:

cmbnet train 'sky.components=[{_target_:own_foreground.Haze,index:-2.6}]'

In Python, the list holds the object itself: `Sky(kind="fixed", components=[Haze(index=-2.6)])`.
"""

from dataclasses import dataclass

import healpy as hp
import numpy as np

from cmbnet.sky.components import Component, Continuum


@dataclass
class Haze:
    """An unpolarized glow around the Galactic centre, whose brightness differs from sky to sky."""

    uk_rj_at_30_ghz: float = 100.0
    width_deg: float = 20.0
    index: float = -2.5

    def __call__(self, nside: int, stokes: str, rng: np.random.Generator) -> list[Component]:
        if stokes != "T":
            return []
        towards_centre = hp.pix2vec(nside, np.arange(12 * nside**2))[0]
        profile = np.exp((towards_centre - 1) / np.radians(self.width_deg) ** 2)
        amplitude = rng.uniform(0.5, 1.5) * self.uk_rj_at_30_ghz * profile
        return [Component("haze", amplitude, Continuum(ref_ghz=30, exponent=self.index))]
