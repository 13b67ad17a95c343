"""The colour of a painting that is nearest to any other, looked up in a table over the RGB cube."""

import math

import torch
from torch import Tensor

CELLS = 48  # Along each side of the cube.


def cells_of(colours: Tensor, axis: int) -> Tensor:
    """Their rows in a table. Colours outside the cube take its surface."""
    red, green, blue = (colours * CELLS).nan_to_num_().clamp(0, CELLS - 1).int().unbind(axis)
    return (red * CELLS + green) * CELLS + blue


def nearest_colours(colours: Tensor) -> Tensor:
    """From a painting's `(K, 3)`: for each cell, the mean of those in the nearest cell that has any."""
    cells = cells_of(colours, 1).long()
    counts = torch.bincount(cells, minlength=CELLS**3)
    means = colours.new_zeros(CELLS**3, 3).index_add_(0, cells, colours) / counts[:, None]
    steps = torch.arange(CELLS, dtype=colours.dtype, device=colours.device)
    distances = torch.zeros_like(means[:, 0]).masked_fill_(counts == 0, math.inf).view(CELLS, CELLS, CELLS)
    nearest = torch.arange(CELLS**3, device=colours.device).view(distances.shape)
    for _ in range(3):  # Squared distances add up over the axes, so the nearest can be found along one at a time.
        distances, chosen = (distances[:, :, None, :] + (steps[:, None] - steps).square()).min(3)
        distances, nearest = distances.permute(2, 0, 1).contiguous(), nearest.gather(2, chosen).permute(2, 0, 1)
    return means[nearest.flatten()]
