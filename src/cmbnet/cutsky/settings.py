"""The choices that define an estimator. Free of heavy imports, so that a wrong one is reported at once."""

from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from cmbnet.settings import Settings

EstimatorName = Literal["full_sky", "gaussian_ml", "tophat_ml", "tophat_wiener"]
ESTIMATORS: tuple[EstimatorName, ...] = get_args(EstimatorName)


def _power_of_two(nside: int) -> int:
    if nside & (nside - 1):
        raise ValueError("an Nside must be a power of 2")
    return nside


Nside = Annotated[int, Field(ge=2, le=512), AfterValidator(_power_of_two)]


class Method(Settings):
    """How to reconstruct. `setting` supplies the kernel and the edge resolution where they are None."""

    estimator: EstimatorName = "tophat_wiener"
    setting: Literal["fine", "paper"] = "fine"
    kernel_deg: float | None = Field(None, ge=0, le=60)
    """The top-hat's diameter or the Gaussian's FWHM. At 0, each cell is its own top-hat."""
    lmax: int = Field(10, ge=2, le=64)
    """ℓ_rec, the highest multipole to reconstruct."""
    nside: Nside = 16
    """The working resolution."""
    edge_nside: Nside | None = None
    """Cells next to the cut are split down to this resolution."""
    grid_nside: Nside = 128
    """Finer maps are first binned to this resolution, from their usable pixels."""
    regularizer_uk2: float = Field(2.0, ge=0)
    hole_deg2: float = Field(50.0, ge=0)
    """Separate cuts smaller than this are source holes: filled from their rims, and not extended."""

    @model_validator(mode="after")
    def _resolutions_fit(self) -> Self:
        if self.lmax > 2 * self.nside:
            raise ValueError(f"lmax={self.lmax} is beyond what nside={self.nside} resolves: raise nside or lower lmax")
        if not self.nside <= (self.edge_nside or self.nside) <= self.grid_nside:
            raise ValueError("the resolutions must satisfy nside <= edge_nside <= grid_nside")
        return self

    @property
    def leak_free(self) -> bool:
        """Whether the result is independent of every value inside the cut."""
        return self.estimator.startswith("tophat")

    @property
    def width_deg(self) -> float:
        """The kernel width in use."""
        if self.estimator == "full_sky":
            return 0.0
        if self.kernel_deg is not None:
            return self.kernel_deg
        return 10.0 if self.estimator == "gaussian_ml" else {"fine": 0.0, "paper": 5.0}[self.setting]

    @property
    def finest_nside(self) -> int:
        """The resolution of the smallest cells. The Gaussian leaves no detail for smaller ones to pick up."""
        if not self.leak_free:
            return self.nside
        return self.edge_nside or (self.grid_nside if self.setting == "fine" else self.nside)

    @property
    def label(self) -> str:
        """A name for tables and legends."""
        if self.estimator == "full_sky":
            return "full sky"
        kind = {"gaussian_ml": "Gaussian ML", "tophat_ml": "top-hat ML", "tophat_wiener": "top-hat Wiener"}
        width = f"{self.width_deg:g}° " if self.width_deg else ""
        return width + kind[self.estimator] + (", fine edge" if self.finest_nside > self.nside else "")


class Response(Settings):
    """What the map has done to the sky."""

    fwhm_arcmin: float = Field(0.0, ge=0)
    pixel_window: bool = False
    """Whether pixels are averages over their area, as in observed maps, or samples, as from `healpy.synfast`."""
    noise_uk_arcmin: float = Field(0.0, ge=0)
    """The depth of white noise in the pixels."""


class Task(Method):
    """The options of `reconstruct`: a method, what is known about the map, and what else to compute."""

    unit: str | None = None
    input_frame: str | None = None
    """galactic, equatorial or ecliptic. Like `unit`, it replaces the header's."""
    fwhm_arcmin: float | None = Field(None, ge=0)
    pixel_window: bool | None = None
    """This and the beam are by default the header's, or else measured from the map."""
    noise_uk_arcmin: float = Field(0.0, ge=0)
    """The least white noise that the errors include. More is added if the map shows it."""
    residual_unit: str | None = None
    realizations: int = Field(100, ge=0, le=100_000)
    seed: int = Field(0, ge=0)
    compare: bool = True
    """Whether to add the other estimators, the QML spectrum and the scan of top-hat diameters."""

    @property
    def method(self) -> Method:
        return Method.parse({key: getattr(self, key) for key in Method.model_fields})
