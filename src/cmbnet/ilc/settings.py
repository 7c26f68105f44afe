"""The needlet ILC's choices."""

from pydantic import PositiveFloat, PositiveInt

from cmbnet.settings import Settings


class NeedletSettings(Settings):
    first_peak: PositiveInt = 60
    """Narrower bands below this multipole have too few modes. It rises as the sky kept shrinks."""
    large_scale_freedom: PositiveFloat = 0.7
    """The weights' variance in the two lowest bands, over the learnt one. More lets them fit the CMB by chance."""
    freedom: PositiveFloat = 1.5
    """The same in the other bands. It is above one since real steps have heavier tails than a Gaussian."""
