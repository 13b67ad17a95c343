"""Chooses the device. One that the user did not name must first compute what the CPU does."""

import torch
from torch import Tensor

from demitasse._support import devices
from demitasse._support.errors import reason
from demitasse.backends import use_backend
from demitasse.backends.pool import CPU
from demitasse.options import StyleOptions
from demitasse.style import colours
from demitasse.style.device import choose_type, repeatable
from demitasse.style.features import encoder
from demitasse.style.features.encoder import Encoder
from demitasse.style.losses.gram import style_grams
from demitasse.style.losses.objective import Objective, tiling_of
from demitasse.style.losses.term import Region, Targets
from demitasse.style.optim.lbfgs import State, minimise
from demitasse.style.stylizer import Stylizer
from demitasse.style.tiling.ranks import Ranks
from demitasse.style.tiling.tiled_encoder import TiledEncoder

# Relative errors of the loss and of the gradient. Rounding turns some ReLUs and maxima the other way.
_TOLERANCES, _IN_16_BITS = (1e-3, 0.03), (0.05, 0.4)
_STEPS = 4  # Enough to use all of the optimiser.


def _small_problem(own: Encoder) -> tuple[Objective, Tensor]:
    """With a mask, and sides that no stride divides. The same on every device."""
    unit, generator = max(own.stride, 16), torch.Generator().manual_seed(0)
    height, width = 4 * unit + 5, 5 * unit + 7
    content, style, start, mask = (
        torch.rand(1, channels, height, width, generator=generator, dtype=torch.float32, device=CPU).to(
            own.backbone.device
        )
        for channels in (3, 3, 3, 1)
    )
    options = StyleOptions()
    tiled, painting = TiledEncoder(own, tiling_of(own, options)), style**3
    region = Region(style_grams(tiled, painting, None), mask, colours=colours.sample(painting))
    return Objective.of(tiled, Targets(height, width, content, [region]), options), start


def _fault(on_cpu: Encoder, other: Encoder, dtype: torch.dtype) -> str | None:
    with repeatable(CPU), use_backend("reference"):  # The CPU's kernels would take long to compile, for this one use.
        objective, start = _small_problem(on_cpu)
        expected = objective.with_gradient(start)
    objective, start = _small_problem(other.as_type(dtype))
    found = objective.with_gradient(start)
    tolerances = _TOLERANCES if dtype == torch.float32 else _IN_16_BITS
    for name, value, target, most in zip(("loss", "gradient"), found, expected, tolerances, strict=True):
        if not (error := ((value.cpu() - target).norm() / target.norm()).item()) <= most:
            return f"in a check, its {name} differed from the CPU's by {error:.1%}"
    losses = next(s.losses for s in minimise(objective.with_gradient, State.at(start)) if len(s.losses) == _STEPS)
    return None if losses[-1] < losses[0] else "in a check, its steps did not lower the loss"


def _on_accelerator(on_cpu: Encoder, device: torch.device, options: StyleOptions) -> Stylizer | str:
    """Or why not."""
    try:
        with repeatable(device):
            other, dtype = on_cpu.copy_to(device), choose_type(options, device)
            return _fault(on_cpu.copy_to(CPU), other, dtype) or Stylizer(other, options, dtype)
    except Exception as error:  # Each kind of device fails in its own way.
        return reason(error)


def load_stylizer(options: StyleOptions, ranks: Ranks) -> Stylizer:
    device = CPU if options.device is None else devices.usable_device(options.device)
    with repeatable(device):
        loaded = encoder.load(options, device)
    if options.device is None:
        accelerator = devices.accelerator()
        found = _on_accelerator(loaded, accelerator, options) if accelerator else None
        if isinstance(found, str):
            devices.warn_of_cpu(f"{accelerator} cannot be used ({found})")
        # Ranks on different kinds of device would wait for each other on different channels.
        if all(ranks.gather(isinstance(found, Stylizer))) and isinstance(found, Stylizer):
            return found
    return Stylizer(loaded, options, choose_type(options, device))
