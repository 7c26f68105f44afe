"""A small matrix in every cell of a grid, as (channel, channel, row, column); vectors are (channel, row, column).

LAPACK is called once for each cell, which takes far longer than the arithmetic for a few channels. So up to `_FEW` of
them, each step of an elimination is made in all cells at once.
"""

import numpy as np

_FEW = 10


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij...,j...->i...", matrices, vectors)


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if len(left) > _FEW:
        return _swapped(_swapped(left) @ _swapped(right))
    return np.einsum("ij...,jk...->ik...", left, right)


def rotated(matrices: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """B M Bᵀ for one matrix B."""
    half = basis @ matrices.reshape(len(basis), -1)
    return (basis @ half.reshape(*basis.shape, -1)).reshape(matrices.shape)


def add_diagonal(matrices: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """In place."""
    np.einsum("ii...->i...", matrices)[...] += diagonal
    return matrices


def inverted(matrices: np.ndarray) -> np.ndarray:
    """The inverses of positive definite matrices, which need no pivoting. The argument is overwritten."""
    if len(matrices) > _FEW:
        return _swapped(np.linalg.inv(_swapped(matrices)))
    for k in range(len(matrices)):
        pivot, column = 1 / matrices[k, k], matrices[:, k].copy()
        matrices[:, k], matrices[k, k], column[k] = 0, 1, 0
        matrices[k] *= pivot
        matrices -= column[:, None] * matrices[k]
    return matrices


def solved(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """M⁻¹ v for positive definite matrices. Both arguments are overwritten."""
    if len(matrices) > _FEW:
        return _swapped(np.linalg.solve(_swapped(matrices), _swapped(vectors[:, None])))[:, 0]
    for k in range(len(matrices) - 1):
        factors = matrices[k + 1 :, k] / matrices[k, k]
        matrices[k + 1 :, k + 1 :] -= factors[:, None] * matrices[k, k + 1 :]
        vectors[k + 1 :] -= factors * vectors[k]
    for k in reversed(range(len(matrices))):
        vectors[k] /= matrices[k, k]
        vectors[:k] -= matrices[:k, k] * vectors[k]
    return vectors


def _swapped(array: np.ndarray) -> np.ndarray:
    """To the order of axes that NumPy's linear algebra takes, or back."""
    return np.ascontiguousarray(array.transpose(2, 3, 0, 1))
