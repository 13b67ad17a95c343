"""The device, the precision and the memory of a run."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import psutil
import torch

from demitasse import memory
from demitasse.devices import usable_device
from demitasse.options import StyleOptions
from demitasse.style import ranks
from demitasse.style.encoder import Encoder
from demitasse.style.optimiser import HISTORY

# Measured: the libraries, of which CUDA's are 0.3 GB, the weights as they are packed, and the allocator's slack.
_FIXED_BYTES = 760e6 + 300e6 * (torch.version.cuda is not None)
# For each pixel of the picture, apart from the features:
_RESTING = 58  # During an evaluation: two pictures, their gradients, and the opened files.
_STEPPING = 64  # More than that between evaluations, when the tiles' memory is free.
_MASKED = 48  # With masks: the photograph, and the picture as it shows.
_PAIR = 24  # For each step in the optimiser's history.
_GOOD_TILE, _LEAST_TILE = 900**2, 320**2  # In smaller ones, the margins are a third of the work; and most of it.


def choose_device(options: StyleOptions) -> torch.device:
    if options.device is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    return usable_device(options.device)


def choose_type(options: StyleOptions, device: torch.device) -> torch.dtype:
    if options.precision != "auto":
        return getattr(torch, options.precision)
    return (
        torch.bfloat16 if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8 else torch.float32
    )


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Set aside the caller's modes, so that float32 means float32 and the same run gives the same picture."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False), ExitStack() as gpu:
        if device.type == "cuda":
            gpu.enter_context(torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False))
        yield


def budget(options: StyleOptions, device: torch.device) -> float:
    """The bytes that a run may take, the libraries included."""
    free: float
    if device.type == "cuda":
        free = (
            torch.cuda.mem_get_info(device)[0]
            + torch.cuda.memory_reserved(device)
            - torch.cuda.memory_allocated(device)
        )
    else:
        free = memory.free_bytes() / ranks.neighbours() + min(psutil.Process().memory_info().rss, _FIXED_BYTES)
    # In coarse steps, so that a little more or less does not change the tiles, and with them the rounding.
    return min(options.max_bytes, 2 ** (math.floor(4 * math.log2(max(0.95 * free, 1))) / 4))


class Room(NamedTuple):
    """How a picture fits into a budget."""

    history: int
    tile_pixels: float


def room(available: float, pixels: int, encoder: Encoder, options: StyleOptions, style_pixels: int = 0) -> Room:
    """The history is shortened before the picture is cut, and further before its tiles get small."""
    masks = len(options.mask)
    # Each mask takes copies of the style's features and of their gradients, and a tile a copy of some.
    features = encoder.backbone.bytes_a_pixel(encoder.strides) + (2 * masks + 0.7) * encoder.bytes_of(
        encoder.style_layers
    )
    held = _FIXED_BYTES + pixels * (
        _RESTING + encoder.bytes_of(encoder.content_layers) + (_MASKED + 12 * masks) * bool(masks)
    )
    # While its statistics are taken, a painting has the place of the optimiser's pictures.
    held += max(32 * style_pixels - _RESTING * pixels, 0)
    least = max(pixels, style_pixels) if encoder.margin == math.inf else min(_LEAST_TILE, pixels)

    def need(history: int, tile_pixels: float, is_cut: bool) -> float:
        spare = _STEPPING * pixels
        working = max(tile_pixels * features, spare) if is_cut else tile_pixels * features + spare
        return held + history * _PAIR * pixels + working

    wishes = [(history, max(pixels, least), False) for history in range(HISTORY, 1, -1)]
    wishes += [(history, max(_GOOD_TILE, least), True) for history in range(HISTORY, 0, -1) if pixels > _GOOD_TILE]
    for history, tile_pixels, is_cut in [
        *wishes,
        *((h, least, True) for h in ((1,) if pixels > _GOOD_TILE else (3, 1))),
    ]:
        if need(history, tile_pixels, is_cut) <= available:
            most = (available - held - history * _PAIR * pixels) / features
            return Room(history, min(most, pixels - 1) if is_cut and least < pixels else most)
    limit = (
        f"max_memory is {options.max_memory}" if available == options.max_bytes else f"{available / 1e9:.1f} GB is free"
    )
    whole = ", as this backbone cannot work in tiles" * (encoder.margin == math.inf)
    about = f"about {need(1, least, True) / 1e9:.1f} GB of memory{whole}"
    raise ValueError(f"size {options.size} needs {about}, but {limit}: choose a smaller size")
