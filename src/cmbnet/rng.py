"""Random numbers that depend on what they are for, never on a worker, a rank or global state."""

import zlib

import numpy as np


def generator(seed: int, stream: str, index: int = 0, draw: int = 0) -> np.random.Generator:
    """The generator of one draw. Streams are named like "train/cmb", so splits share nothing."""
    key = (zlib.crc32(stream.encode()), index, draw)
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=key)))
