"""Score a cleaning method of your own beside the ILCs. From this folder:

cmbnet evaluate ckpt=RUN 'baselines=[nilc,{_target_:own_cleaner.TemplateFit}]'
python own_cleaner.py RUN
"""

import sys

import healpy as hp
import numpy as np

import cmbnet


class TemplateFit:
    """Subtract from one band the multiple of a dust template that leaves the least variance. For T only."""

    name = "template_fit"

    def __init__(self, band: int = 0) -> None:
        self.band = band

    def fit(self, observations: cmbnet.Observations) -> cmbnet.Fitted:
        band, dust = (self._at_target_beam(observations, i) for i in (self.band, -1))
        template = dust - band  # the CMB is the same in both, so none of it is left here
        kept = observations.kept
        amount = np.polyfit(template[kept], band[kept], 1)[0]
        return cmbnet.Fitted(cmbnet.Cleaned(cmb=(band - amount * template)[None], kept=kept))

    @staticmethod
    def _at_target_beam(observations: cmbnet.Observations, band: int) -> np.ndarray:
        alm = hp.map2alm(np.where(observations.kept, observations.maps[band, 0], 0), iter=1)
        return hp.alm2map(hp.almxfl(alm, observations.target_beam / observations.beams[band]), observations.nside)


if __name__ == "__main__":
    scores = cmbnet.evaluate(sys.argv[1], baselines=["nilc", TemplateFit()]).metrics["methods"]
    for name, score in scores.items():
        print(f"{name}: {score['rms_uk']:.1f} µK")
