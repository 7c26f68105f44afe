"""Arranging HEALPix pixels as images, exactly invertibly."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import ducc0
import numpy as np

# Wang et al. 2022: faces side by side in a row are neighbours on the sky; rows are not.
MOSAIC = ((2, 6, 9), (3, 7, 10), (0, 4, 11), (1, 5, 8))


@dataclass(frozen=True, eq=False)
class Layout:
    """Which RING pixel each cell of an image holds; -1 marks a cell that holds none and is zero."""

    nside: int
    pixels: np.ndarray
    tile_shape: tuple[int, int]
    """The image is a grid of tiles of this shape, inside which neighbouring cells are neighbours on the sky."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    @cached_property
    def footprint(self) -> np.ndarray:
        """A boolean RING map of the pixels that the image holds."""
        return self.unflatten(np.ones(self.shape, bool))

    def flatten(self, maps: np.ndarray) -> np.ndarray:
        """(..., pixel) to (..., row, column)."""
        images = np.take(maps, self.pixels, axis=-1)
        images[..., self.pixels < 0] = 0
        return images

    def unflatten(self, images: np.ndarray) -> np.ndarray:
        """(..., row, column) to (..., pixel), with zeros outside the footprint."""
        maps = np.take(images.reshape(*images.shape[:-2], -1), self._cells, axis=-1)
        maps[..., self._cells < 0] = 0
        return maps

    def tiles(self, images: np.ndarray) -> np.ndarray:
        """(..., row, column) to (tile, ..., row, column)."""
        height, width = self.tile_shape
        corners = np.ndindex(self.shape[0] // height, self.shape[1] // width)
        return np.stack([images[..., i * height : (i + 1) * height, j * width : (j + 1) * width] for i, j in corners])

    def join(self, tiles: np.ndarray) -> np.ndarray:
        """The inverse of `tiles`. A single tile may also be the whole image."""
        across = self.shape[1] // tiles.shape[-1]
        return np.block([list(tiles[start : start + across]) for start in range(0, len(tiles), across)])

    @cached_property
    def _cells(self) -> np.ndarray:
        cells = np.full(12 * self.nside**2, -1, np.int64)
        held = np.flatnonzero(self.pixels >= 0)
        cells[self.pixels.ravel()[held]] = held
        return cells


@lru_cache(maxsize=2)
def faces(nside: int) -> np.ndarray:
    """The RING pixels of the twelve base faces: row = Nside - 1 - y and column = Nside - 1 - x."""
    descending = np.arange(nside)[::-1]
    base = ducc0.healpix.Healpix_Base(nside, "RING")
    xyf = np.stack(np.broadcast_arrays(descending, descending[:, None], 0), axis=-1)
    return np.stack([base.xyf2pix(xyf + np.array([0, 0, face])) for face in range(12)])


def _neighbours(face: int) -> dict[tuple[int, int], tuple[int, int]]:
    """(row, column) offset -> (face, quarter turns). Where only three faces meet there is no diagonal neighbour."""
    north, equator, south = ([4 * zone + (face + step) % 4 for step in (0, 1, 2, 3)] for zone in range(3))
    if face < 4:
        return {
            (-1, 0): (north[3], 1), (0, -1): (north[1], -1), (-1, -1): (north[2], 2),
            (0, 1): (equator[0], 0), (1, 0): (equator[1], 0), (1, 1): (south[0], 0),
        }  # fmt: skip
    if face < 8:
        return {
            (-1, 0): (north[3], 0), (0, -1): (north[0], 0), (-1, 1): (equator[3], 0),
            (0, 1): (south[3], 0), (1, 0): (south[0], 0), (1, -1): (equator[1], 0),
        }  # fmt: skip
    return {
        (-1, 0): (equator[0], 0), (0, -1): (equator[1], 0), (-1, -1): (north[0], 0),
        (0, 1): (south[3], -1), (1, 0): (south[1], 1), (1, 1): (south[2], 2),
    }  # fmt: skip


def unfold(nside: int, face: int, halo: int) -> np.ndarray:
    """A face's pixels with `halo` <= Nside cells of its neighbours all round; -1 in a corner that has no face."""
    image = np.full((nside + 2 * halo,) * 2, -1, np.int64)
    source = {-1: slice(nside - halo, nside), 0: slice(0, nside), 1: slice(0, halo)}
    target = {-1: slice(0, halo), 0: slice(halo, halo + nside), 1: slice(halo + nside, None)}
    for (row, column), (other, turns) in {(0, 0): (face, 0), **_neighbours(face)}.items():
        image[target[row], target[column]] = np.rot90(faces(nside)[other], turns)[source[row], source[column]]
    return image


def padded_face(nside: int, face: int, halo: int) -> np.ndarray:
    """Like `unfold`, with each faceless corner filled from the two edges that meet there on the sky."""
    image = unfold(nside, face, halo)
    row, column = np.indices((halo, halo))
    for turns in range(4 if halo else 0):
        view = np.rot90(image, turns)
        if view[0, 0] < 0:
            above = view[:halo, halo : 2 * halo][row, halo - 1 - column]
            beside = view[halo : 2 * halo, :halo][halo - 1 - row, column]
            view[:halo, :halo] = np.where(column >= row, above, beside)
    return image


@lru_cache(maxsize=2)
def full_sky(nside: int) -> Layout:
    """The paper's mosaic of 4 Nside × 3 Nside."""
    return Layout(nside, np.block([[faces(nside)[face] for face in row] for row in MOSAIC]), (nside, nside))


def one_face(nside: int, face: int) -> Layout:
    """One base face."""
    return Layout(nside, faces(nside)[face], (nside, nside))


def enclosing(footprint: np.ndarray, nside: int) -> Layout:
    """A tight image of a boolean RING map, unfolded across faces; the mosaic if no face's surroundings hold it."""
    boxes = []
    for face in range(12):
        pixels = unfold(nside, face, nside)
        pixels[~footprint[pixels]] = -1
        rows, columns = np.nonzero(pixels >= 0)
        if rows.size == footprint.sum():
            boxes.append(pixels[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1])
    if not boxes:
        mosaic = full_sky(nside).pixels
        return Layout(nside, np.where(footprint[mosaic], mosaic, -1), (nside, nside))
    box = min(boxes, key=lambda box: (-_joins(box >= 0), box.size))
    return Layout(nside, box, (box.shape[0], box.shape[1]))


def _joins(held: np.ndarray) -> int:
    """Pairs of held cells that touch. An unfolding that tears the footprint has fewer."""
    return int((held[1:] & held[:-1]).sum() + (held[:, 1:] & held[:, :-1]).sum())
