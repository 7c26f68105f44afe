"""Small maps as text, so that settings and checkpoints can hold a mask or a depth pattern whole."""

import base64
import zlib
from typing import Literal, Self

import numpy as np
from pydantic import Field

from cmbnet.settings import Settings


class PackedMap(Settings):
    """A boolean or float32 RING map, compressed."""

    dtype: Literal["bool", "float32"]
    data: str = Field(repr=False)

    @classmethod
    def pack(cls, values: np.ndarray) -> Self:
        dtype: Literal["bool", "float32"] = "bool" if values.dtype == bool else "float32"
        return cls(dtype=dtype, data=base64.b64encode(zlib.compress(values.astype(dtype).tobytes())).decode())

    def unpack(self) -> np.ndarray:
        return np.frombuffer(zlib.decompress(base64.b64decode(self.data)), self.dtype).copy()
