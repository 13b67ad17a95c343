"""Checks DataNormalizer's steps, and lowers them to as few operations on planes as it can."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.compiler import is_compiling

from demitasse._support.errors import InputError
from demitasse.ops import arguments as check

STEPS = ("log", "center", "stdev", "range", "additive", "returns")
Numbers = tuple[float, ...]  # One number, or one for each channel.
PerChannel = float | Sequence[float] | Tensor | np.ndarray[Any, Any]


class Rescale(NamedTuple):
    """The arguments of `planes.rescale`."""

    log: bool = False
    center: bool = False
    spread: str = "none"
    eps: float = 0.0
    across: bool = False
    origin: Numbers = (0.0,)
    gain: Numbers = (1.0,)
    bias: Numbers = (0.0,)


Stage = Rescale | str  # Or "additive", or "returns".


class Pipeline(NamedTuple):
    stages: tuple[Stage, ...]
    single_value_stages: tuple[Stage, ...]  # Without the steps that need a plane's statistics.
    measuring_steps: tuple[str, ...]
    by_channel: tuple[str, Numbers] | None  # An argument that has a number for each channel, and its name.
    ignored: tuple[int, ...]


def _each(formula: Callable[..., float], *columns: Numbers) -> Numbers:
    count = max([len(column) for column in columns])
    return tuple([formula(*[column[c % len(column)] for column in columns]) for c in range(count)])


def _fixed(stage: Rescale, origin: Numbers, gain: Numbers, bias: float) -> Rescale:
    """`stage`, and then `(y - origin) * gain + bias`."""
    if stage == Rescale(log=stage.log):  # Subtracting first keeps small differences between large values.
        return Rescale(stage.log, False, "none", 0.0, False, origin, gain, (bias,))
    total_gain = _each(lambda g, h: g * h, stage.gain, gain)
    total_bias = _each(lambda b, o, h: (b - o) * h + bias, stage.bias, origin, gain)
    return Rescale(stage.log, stage.center, stage.spread, 0.0, False, stage.origin, total_gain, total_bias)


def _measured(stage: Rescale, step: str, output: Numbers) -> Rescale | None:
    """`stage`, and then a step with the plane's own statistics; or None if that is no single rescale."""
    if step == "center" and stage.spread != "range":
        return Rescale(stage.log, True, stage.spread, 0.0, False, (0.0,), stage.gain)
    if step == "stdev" and stage.spread == "none" and (*stage.gain, *stage.bias) == (1, 0):
        return Rescale(stage.log, stage.center, "stdev", 0.0, False, stage.origin)
    if step == "range" and min(stage.gain) > 0:
        return Rescale(stage.log, False, "range", 0.0, False, (0.0,), (output[1] - output[0],), output[:1])
    return None


def _lower(
    steps: Iterable[str], fixed: dict[str, tuple[Numbers, Numbers, float]], output: Numbers
) -> tuple[Stage, ...]:
    stages: list[Stage] = []
    for step in steps:
        if step in ("additive", "returns"):
            stages.append(step)
            continue
        if step == "log":
            stages.append(Rescale(log=True))
            continue
        last = stages[-1] if stages else ""
        for stage in ([last] if isinstance(last, Rescale) else []) + [None]:
            base = Rescale() if stage is None else stage
            merged = _fixed(base, *fixed[step]) if step in fixed else _measured(base, step, output)
            if merged is not None:
                stages = [*(stages if stage is None else stages[:-1]), merged]
                break
    return tuple(stages)


def _numbers(name: str, values: Any) -> Numbers:
    numbers = tuple([check.number(name, value) for value in (values if isinstance(values, tuple) else (values,))])
    if not numbers:
        raise InputError(f"{name} must be a number or one number for each channel, got none")
    return numbers


def _rising(name: str, values: Any) -> Numbers:
    if not isinstance(values, tuple) or len(values) != 2:
        raise InputError(f"{name} must be a pair (low, high), got {values!r}")
    low, high = _numbers(name, values)
    if not low < high:
        raise InputError(f"{name} must rise, got {values!r}")
    return low, high


def _step_names(steps: Any) -> list[str]:
    names = []
    for step in steps if isinstance(steps, tuple) else (steps,):
        names.append(step.lower() if isinstance(step, str) else step)
        check.one_of("each of steps", names[-1], STEPS)
    return names


def _pipeline(
    steps: Any, mean: Any, stdev: Any, input_range: Any, output_range: Any, ignored: Any, *_: Any
) -> Pipeline:
    names, output = _step_names(steps), _rising("output_range", output_range)
    fixed: dict[str, tuple[Numbers, Numbers, float]] = {}
    if mean is not None:
        mean = _numbers("input_mean", mean)
        fixed["center"] = mean, (1.0,), 0.0
    if stdev is not None:
        stdev = _numbers("input_stdev", stdev)
        if 0 in stdev:
            raise InputError(f"input_stdev must not be 0, got {stdev}")
        fixed["stdev"] = (0.0,), _each(lambda s: 1 / s, stdev), 0.0
    by_channel = [(name, row) for name, row in (("input_mean", mean), ("input_stdev", stdev)) if row and len(row) > 1]
    if len(by_channel) == 2 and len(mean) != len(stdev):
        raise InputError(f"input_mean and input_stdev must be for the same channels, got {mean} and {stdev}")
    if input_range is not None:
        low, high = _rising("input_range", input_range)
        fixed["range"] = (low,), ((output[1] - output[0]) / (high - low),), output[0]
    measuring = tuple([name for name in names if name in ("center", "stdev", "range") and name not in fixed])
    others = [name for name in names if name not in measuring]
    channels = [check.integer("ignore_channels", c) for c in (ignored if isinstance(ignored, tuple) else (ignored,))]
    stages = _lower(names, fixed, output), _lower(others, fixed, output)
    return Pipeline(*stages, measuring, by_channel[0] if by_channel else None, tuple(channels))


_kept_pipeline = functools.lru_cache(maxsize=256, typed=True)(_pipeline)


def frozen(name: str, value: Any) -> Any:
    """A sequence or an array as a tuple."""
    if isinstance(value, (list, tuple, range)) or (name == "ignore_channels" and isinstance(value, set)):
        return tuple(value)
    if isinstance(value, Tensor) and value.requires_grad:
        raise InputError(f"{name} is a constant and would get no gradient: detach it")
    return tuple(value.reshape(-1).tolist()) if isinstance(value, Tensor | np.ndarray) else value


def pipeline(steps: Any, mean: Any, stdev: Any, input_range: Any, output_range: Any, ignored: Any) -> Pipeline:
    """Check the arguments of `data_normalize` that do not depend on the data, and lower the steps."""
    given = (
        tuple(steps) if type(steps) is list else frozen("steps", steps),
        mean if mean is None or type(mean) is tuple else frozen("input_mean", mean),
        stdev if stdev is None or type(stdev) is tuple else frozen("input_stdev", stdev),
        input_range if input_range is None else frozen("input_range", input_range),
        output_range if type(output_range) is tuple else frozen("output_range", output_range),
        ignored if type(ignored) is tuple else frozen("ignore_channels", ignored),
    )
    if is_compiling():
        return _pipeline(*given)
    try:
        # The channels once more, one by one, so that a kept (1,) does not excuse (1.0,) or (True,).
        return _kept_pipeline(*given, *(given[-1] if type(given[-1]) is tuple else ()))
    except TypeError:  # Perhaps only unhashable: the checks say what is wrong.
        return _pipeline(*given)
