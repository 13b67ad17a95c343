"""The memory that a run may take, and the history and the tiles that fit into it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import psutil
import torch

from demitasse._support import memory
from demitasse._support.errors import InputError
from demitasse.options import StyleOptions
from demitasse.style.optim.lbfgs import HISTORY
from demitasse.style.tiling import ranks

# Measured: the libraries, of which CUDA's are 0.3 GB, the weights as they are packed, and the allocator's slack. The
# 0.13 GB of a first run's compiler always count, so that later runs have the same tiles, and give the same picture.
_HOST_BYTES = 760e6 + 300e6 * (torch.version.cuda is not None) + 130e6
_GPU_BYTES = 350e6  # Reasoned: the weights in two types, the workspaces of cuDNN and cuBLAS, and their kernels.
# For each pixel of the image, apart from the features:
_RESTING = 52  # During an evaluation: two images, their gradients, and the opened files.
_STEPPING = 60  # More than that between evaluations, when the tiles' memory is free.
_MASKED = 48  # With masks: the photograph, and the image as it shows.
_PAIR = 24  # For each step in the optimiser's history.
_SMALL_RUN = 20e6  # What a picture of 128 px takes.
_GOOD_TILE, _LEAST_TILE = 900**2, 304**2  # In smaller ones, the margins are a third of the work; and most of it.


class Cost(NamedTuple):
    """What evaluating a loss takes."""

    margin: float  # How far past a tile it sees, in pixels. Infinite if tiles cannot be exact.
    image_bytes: float = 0.0  # For each pixel of the image, all the time.
    tile_bytes: float = 0.0  # For each pixel that a tile sees, during an evaluation.
    fixed_bytes: float = 0.0


class MemoryPlan(NamedTuple):
    history: int  # Of the optimiser.
    tile_pixels: float  # The most that a tile may see.


def _fixed_bytes(device: torch.device) -> float:
    return _GPU_BYTES if device.type == "cuda" else _HOST_BYTES


def budget(options: StyleOptions, device: torch.device) -> float:
    """The bytes that a run may take: of a CUDA device's memory; or else of the host's, the libraries included."""
    free: float
    if device.type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] / ranks.sharing(device) + idle
    else:
        free = memory.free_bytes() / ranks.neighbours() + min(psutil.Process().memory_info().rss, _HOST_BYTES)
    # In coarse steps, so that a little more or less does not change the tiles, and with them the rounding.
    return min(options.max_bytes, 2 ** (math.floor(4 * math.log2(max(0.95 * free, 1))) / 4))


def decoding_room(options: StyleOptions, device: torch.device) -> float:
    """The bytes of the host's memory for opening a picture."""
    free = memory.free_bytes() / ranks.neighbours()
    return free if device.type == "cuda" else min(free, options.max_bytes - _HOST_BYTES)


def _choices(pixels: int, least: int) -> Iterator[tuple[int, int, bool]]:
    """The history, the pixels of a tile, and whether the image is cut, from the best to the last resort.

    The history is shortened before the image is cut, and further before its tiles get small.
    """
    for history in range(HISTORY, 1, -1):
        yield history, max(pixels, least), False
    if pixels > _GOOD_TILE:
        for history in range(HISTORY, 0, -1):
            yield history, max(_GOOD_TILE, least), True
    else:
        yield 3, least, True
    yield 1, least, True


def plan_memory(
    available: float,
    pixels: int,
    style_pixels: int,
    cost: Cost,
    options: StyleOptions,
    device: torch.device,
    border_pixels: int = 0,
) -> MemoryPlan:
    """A whole image has `border_pixels` more than its own. A tile's pixels include its part of them."""
    held = _fixed_bytes(device) + cost.fixed_bytes
    held += pixels * (_RESTING + cost.image_bytes + (_MASKED if options.mask else 0))
    # While its statistics are taken, a painting has the place of the optimiser's images.
    held += max(32 * style_pixels - _RESTING * pixels, 0)
    least = max(pixels, style_pixels) if cost.margin == math.inf else min(_LEAST_TILE, pixels)
    for history, tile_pixels, is_cut in _choices(pixels, least):
        kept, evaluating, stepping = held + history * _PAIR * pixels, tile_pixels * cost.tile_bytes, _STEPPING * pixels
        need = kept + (max(evaluating, stepping) if is_cut else evaluating + border_pixels * cost.tile_bytes + stepping)
        if need <= available:
            most = (available - kept) / cost.tile_bytes
            return MemoryPlan(history, min(most, pixels - 1) if is_cut and least < pixels else most)
    is_capped = available == options.max_bytes
    limit = f"max_memory is {options.max_memory}" if is_capped else f"{available / 1e9:.1f} GB is free"
    whole = ", as this backbone cannot work in tiles" if cost.margin == math.inf else ""
    fits_smaller = available > _fixed_bytes(device) + cost.fixed_bytes + _SMALL_RUN
    advice = "choose a smaller size" if fits_smaller else "raise it" if is_capped else "close other programs"
    needs = f"size {options.size} needs about {math.ceil(need / 1e8) / 10} GB of memory{whole}"
    raise InputError(f"{needs}, but {limit}: {advice}")
