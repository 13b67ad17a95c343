"""The settings of a sliding window, which convolution and pooling write in the same ways."""

from typing import Any

from demitasse.net.layers.checks import require
from demitasse.net.limits import Shape, check_blob


def per_axis(p: Any, field: str, axes: int, default: int | None, least: int) -> Shape:
    """A setting for each axis: from `field`, given once or for each, or from its `_h` and `_w`."""
    pair = [f"{field.removesuffix('_size')}_{axis}" for axis in "hw"]
    if any(name in p.given for name in pair):
        require(field not in p.given, f"it has both {field} and {pair[0]} or {pair[1]}: keep one kind")
        require(axes == 2, f"{pair[0]} and {pair[1]} are for two axes, but it has {axes}")
        require(least == 0 or all(name in p.given for name in pair), f"it needs both {pair[0]} and {pair[1]}")
        values = tuple(getattr(p, name) for name in pair)
    elif field in p.given:
        values = getattr(p, field) if isinstance(getattr(p, field), tuple) else (getattr(p, field),)
    else:
        require(default is not None, f"it needs {field}")
        values = (default,)
    require(len(values) in (1, axes), f"it has {len(values)} of {field} for {axes} axes")
    require(least <= min(values) and max(values) < 2**20, f"{field} must be from {least} to 2**20, got {values}")
    return values * (axes // len(values))


def check_padded(shape: Shape, reach: Shape) -> None:
    """`reach` is what padding can add to each of the last axes."""
    lead = len(shape) - len(reach)
    check_blob("its padded bottom", (*shape[:lead], *(a + b for a, b in zip(shape[lead:], reach, strict=True))))
