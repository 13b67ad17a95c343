"""How far Gram matrices of shape `(N, C, C)` are from a painting's, relative to its size and summed over the batch."""

import torch
from torch import Tensor

_RIDGE = 1e-4  # As a share of the mean eigenvalue. The square root has no gradient at 0.


class SquaredError:
    """`|G - Gs|² / |Gs|²`."""

    def __init__(self, target: Tensor) -> None:
        self.unit = torch.linalg.vector_norm(target.cpu().double()).item()  # What the sums are to be divided by.
        self._target = target / self.unit

    def __call__(self, grams: Tensor) -> Tensor:
        return (grams - self._target).square().sum()


class Wasserstein:
    """`3 (tr G + tr Gs - 2 tr √(√Gs G √Gs)) / tr Gs`, after the Wasserstein-2 distance of two Gaussians.

    The squared error sees little but the few strongest directions of the features. This weighs the faint ones too.
    """

    def __init__(self, target: Tensor) -> None:
        # In float64, which MPS lacks, as the product squares the range of the eigenvalues.
        exact = target[0].cpu().double()
        self.unit, self._ridge = exact.trace().item(), _RIDGE / len(exact)
        values, vectors = torch.linalg.eigh(exact / self.unit)
        values = values.clamp(min=0) + self._ridge
        device = "cpu" if target.is_mps else target.device
        self._root, self._values = (vectors * values.sqrt()).to(device), values.to(device)

    def __call__(self, grams: Tensor) -> Tensor:
        g = grams.to(self._root.device).double()
        product = self._root.T @ g @ self._root + self._ridge * self._values.diag()
        # An image with a NaN is to give a NaN, through the trace, and no error.
        shared = torch.linalg.eigvalsh(product.nan_to_num(0, 0, 0)).clamp(min=self._ridge**2 / 4).sqrt().sum()
        traces = g.diagonal(0, 1, 2).sum() + len(g) * (1 + 2 * _RIDGE)
        return (3 * (traces - 2 * shared)).to(grams.dtype).to(grams.device)
