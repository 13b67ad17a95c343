"""Checks DataNormalizer's steps, and lowers them to as few operations on planes as it can."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from demitasse._support.errors import InputError
from demitasse.backends.descriptions import Rescale
from demitasse.ops import arguments as check
from demitasse.ops.layers.normalizer.frames import Pandas, is_pandas

StepName = Literal["log", "center", "stdev", "range", "additive", "returns"]
Steps = StepName | Sequence[StepName]
PerChannel = float | Sequence[float] | Tensor | np.ndarray[Any, Any] | Pandas
InputRange = Sequence[PerChannel] | Tensor | np.ndarray[Any, Any]

Numbers = tuple[float, ...]  # One number, or one for each channel.
Statistics = tuple[Numbers, ...]  # A step's mean; its deviation; or its low and its high. Empty, where none is fixed.
Stage = Rescale | str  # Or the name of a step along a series.

STEPS = get_args(StepName)
SERIES_STEPS = "additive", "returns"
ROWS = {"center": 1, "stdev": 1, "range": 2}  # The steps that have statistics, and how many rows of them.
_ARGUMENTS = {"center": "input_mean", "stdev": "input_stdev", "range": "input_range"}


class Step(NamedTuple):
    name: str
    statistics: Statistics = ()

    @property
    def measures(self) -> bool:
        """Whether it takes each plane's own statistics."""
        return self.name in ROWS and not self.statistics


class Pipeline(NamedTuple):
    """Make one with `pipeline`, or from another with `with_steps`."""

    output_range: Numbers
    ignored: tuple[int, ...]
    gaps: bool
    steps: tuple[Step, ...] = ()
    stages: tuple[Stage, ...] = ()
    needs_planes: str = ""  # The first step that has no meaning for a plane of one value.
    channels: int = 1  # How many the statistics are for. Those for one serve any number.
    source: str = ""  # What gave statistics for several channels.
    columns: tuple[str | None, ...] = ()  # Those of a fit, whose statistics serve no other number of channels.

    def with_steps(self, steps: Iterable[Step], source: str = "") -> "Pipeline":
        steps = tuple(steps)
        channels = max([1, *[len(row) for step in steps for row in step.statistics]])
        needing = [step.name for step in steps if step.measures or step.name in SERIES_STEPS]
        stages, first = _lower(steps, self.output_range), needing[0] if needing else ""
        return Pipeline(
            self.output_range,
            self.ignored,
            self.gaps,
            steps,
            stages,
            first,
            channels,
            source or self.source,
            self.columns,
        )

    def ignored_among(self, channels: int) -> tuple[int, ...]:
        """Check what is given by channel against the data's number of them, and give the ignored ones."""
        if (wanted := len(self.columns) or self.channels) != channels and (wanted != 1 or self.columns):
            raise InputError(
                f"{self.source} is for {wanted} channel{'s' * (wanted > 1)}, but the data has {channels}:"
                " is channel_axis right?"
            )
        if not self.ignored:
            return ()
        if not -channels <= min(self.ignored) <= max(self.ignored) < channels:
            raise InputError(f"ignore_channels must be among the {channels} channels, got {self.ignored}")
        return tuple([c + channels if c < 0 else c for c in self.ignored])

    def for_channels(self, chosen: Sequence[int], channels: int | None) -> "Pipeline":
        """For data that has only the `chosen` of so many channels; with None, of those that the statistics are for."""
        if channels is None and self.channels == 1:  # Any number, as nothing is known by channel but what is ignored.
            channels = 2 * max([abs(c) + 1 for c in (*chosen, *self.ignored)])
        channels = channels or self.channels
        if not -channels <= min(chosen) <= max(chosen) < channels:
            raise InputError(f"channels must be among the {channels} that the statistics are for, got {chosen}")
        ignored = self.ignored_among(channels)
        steps = [
            Step(step.name, tuple([tuple([row[c % len(row)] for c in chosen]) for row in step.statistics]))
            for step in self.steps
        ]
        passing = tuple([n for n, c in enumerate(chosen) if c % channels in ignored])
        return Pipeline(self.output_range, passing, self.gaps).with_steps(steps, self.source)


def _each(formula: Callable[..., float], *columns: Numbers) -> Numbers:
    count = max([len(column) for column in columns])
    return tuple([formula(*[column[c % len(column)] for column in columns]) for c in range(count)])


def linear_map(step: Step, output: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """The origin, gain and bias with which a step of fixed statistics is `(x - origin) * gain + bias`."""
    if step.name == "center":
        return step.statistics[0], (1.0,), (0.0,)
    if step.name == "stdev":
        return (0.0,), _each(lambda stdev: 1 / stdev, *step.statistics), (0.0,)
    gain = _each(lambda low, high: (output[1] - output[0]) / (high - low if high != low else 1), *step.statistics)
    return step.statistics[0], gain, output[:1]


def then_fixed(stage: Rescale, origin: Numbers, gain: Numbers, bias: Numbers) -> Rescale:
    """`stage`, and then `(y - origin) * gain + bias`."""
    if stage == Rescale(log=stage.log):  # Subtracting first keeps small differences between large values.
        return Rescale(stage.log, origin=origin, gain=gain, bias=bias)
    total_gain = _each(lambda g, h: g * h, stage.gain, gain)
    total_bias = _each(lambda b, o, h, c: (b - o) * h + c, stage.bias, origin, gain, bias)
    return Rescale(stage.log, stage.center, stage.spread, origin=stage.origin, gain=total_gain, bias=total_bias)


def _then_measured(stage: Rescale, step: str, output: Numbers) -> Rescale | None:
    """`stage`, and then a step with the plane's own statistics; or None if that is no single rescale."""
    if step == "center" and stage.spread != "range":
        return Rescale(stage.log, True, stage.spread, gain=stage.gain)
    if step == "stdev" and stage.spread == "none" and (*stage.gain, *stage.bias) == (1, 0):
        return Rescale(stage.log, stage.center, "stdev", origin=stage.origin)
    if step == "range" and min(stage.gain) > 0:
        return Rescale(stage.log, False, "range", gain=(output[1] - output[0],), bias=output[:1])
    return None


def _lower(steps: Iterable[Step], output: Numbers) -> tuple[Stage, ...]:
    stages: list[Stage] = []
    for step in steps:
        if step.name not in ROWS:
            stages.append(Rescale(log=True) if step.name == "log" else step.name)
            continue
        last = stages[-1] if stages else ""
        for stage in ([last] if isinstance(last, Rescale) else []) + [None]:
            base = Rescale() if stage is None else stage
            merged = (
                _then_measured(base, step.name, output)
                if step.measures
                else then_fixed(base, *linear_map(step, output))
            )
            if merged is not None:
                stages = [*(stages if stage is None else stages[:-1]), merged]
                break
    return tuple(stages)


def _numbers(name: str, values: Any) -> Numbers:
    numbers = tuple([check.number(name, value) for value in (values if isinstance(values, tuple) else (values,))])
    if not numbers:
        raise InputError(f"{name} must be a number or one number for each channel, got none")
    return numbers


def _rising(name: str, values: Any) -> Statistics:
    if not isinstance(values, tuple) or len(values) != 2:
        raise InputError(f"{name} must be a pair (low, high), got {values!r}")
    low, high = _numbers(name, values[0]), _numbers(name, values[1])
    if len(low) != len(high) and min(len(low), len(high)) > 1:
        raise InputError(f"{name} must have as many lows as highs, got {values!r}")
    spans = _each(lambda low, high: high - low, low, high)
    if min(spans) <= 0:
        where = f" for channel {spans.index(min(spans))}" if len(spans) > 1 else ""
        raise InputError(f"{name} must rise{where}, got {values!r}")
    return low, high


def _given_statistics(mean: Any, stdev: Any, input_range: Any) -> tuple[dict[str, Statistics], str]:
    """By the step's name; and an argument that has numbers for several channels."""
    given: dict[str, Statistics] = {}
    if mean is not None:
        given["center"] = (_numbers("input_mean", mean),)
    if stdev is not None:
        given["stdev"] = (_numbers("input_stdev", stdev),)
        if 0 in given["stdev"][0]:
            raise InputError(f"input_stdev must not be 0, got {stdev}")
    if input_range is not None:
        given["range"] = _rising("input_range", input_range)
    counts = [(_ARGUMENTS[name], len(row)) for name, rows in given.items() for row in rows if len(row) > 1]
    for name, count in counts[1:]:
        if count != counts[0][1]:
            raise InputError(f"{counts[0][0]} and {name} must be for the same channels, got {counts[0][1]} and {count}")
    return given, counts[0][0] if counts else ""


def _pipeline(
    steps: Any, mean: Any, stdev: Any, input_range: Any, output_range: Any, ignored: Any, gaps: Any,
    fitted: tuple[Statistics, ...], columns: tuple[str | None, ...], *_: Any,
) -> Pipeline:  # fmt: skip
    (low, high), (given, source) = _rising("output_range", output_range), _given_statistics(mean, stdev, input_range)
    if len(low) + len(high) > 2:
        raise InputError(f"output_range must be a pair of numbers, got {output_range!r}")
    checked = []
    for n, step in enumerate(steps if isinstance(steps, tuple) else (steps,)):
        name = step.lower() if isinstance(step, str) else step
        check.one_of("each of steps", name, STEPS)
        checked.append(Step(name, (fitted[n] if fitted else ()) or given.get(name, ())))
    channels = [
        check.integer("each position in ignore_channels", c)
        for c in (ignored if isinstance(ignored, tuple) else (ignored,))
    ]
    settings = Pipeline(low + high, tuple(channels), check.flag("ignore_nan", gaps), columns=columns)
    return settings.with_steps(checked, "the fit" if fitted else source)


_kept_pipeline = functools.lru_cache(maxsize=256, typed=True)(_pipeline)


def frozen(name: str, value: Any) -> Any:
    """A sequence or an array as a tuple; for `input_range`, each of its two too."""
    if isinstance(value, Tensor) and value.requires_grad:
        raise InputError(f"{name} is a constant and would get no gradient: detach it")
    if name == "input_range":
        return _frozen_range(value)
    if isinstance(value, (list, tuple, range)) or (name == "ignore_channels" and isinstance(value, set)):
        return tuple(value)
    if isinstance(value, Tensor | np.ndarray):
        return tuple(value.reshape(-1).tolist())
    return frozen(name, value.to_numpy()) if is_pandas(value) else value


def _frozen_range(value: Any) -> Any:
    if isinstance(value, list) and value and all(isinstance(entry, tuple) for entry in value):
        # For two channels, this could not be told from the lows and the highs.
        raise InputError(
            f"input_range by channel is a tuple ([lows], [highs]), not a pair for each channel: got {value}"
        )
    if isinstance(value, Tensor | np.ndarray) and value.ndim > 1 and len(value) == 2:
        value = value[0], value[1]
    value = frozen("a bound of input_range", value)
    return tuple([frozen("a bound of input_range", bound) for bound in value]) if isinstance(value, tuple) else value


def pipeline(
    steps: Any, mean: Any, stdev: Any, input_range: Any, output_range: Any, ignored: Any, gaps: Any = False,
    fitted: tuple[Statistics, ...] = (), columns: tuple[str | None, ...] = (),
) -> Pipeline:  # fmt: skip
    """Check the arguments of `data_normalize` that do not depend on the data, and lower the steps.

    `fitted` has statistics for each step, which take the place of those that are given; and `columns` are theirs.
    """
    ignored = ignored if type(ignored) is tuple else frozen("ignore_channels", ignored)
    given = (
        tuple(steps) if type(steps) is list else steps if type(steps) in (tuple, str) else frozen("steps", steps),
        mean if mean is None or type(mean) is tuple else frozen("input_mean", mean),
        stdev if stdev is None or type(stdev) is tuple else frozen("input_stdev", stdev),
        input_range if input_range is None else frozen("input_range", input_range),
        output_range if type(output_range) is tuple else frozen("output_range", output_range),
        ignored,
        gaps,
        fitted,
        columns,
    )
    if is_dynamo_compiling():
        return _pipeline(*given)
    try:
        # The channels once more, one by one, so that a kept (1,) does not excuse (1.0,) or (True,).
        return _kept_pipeline(*given, *ignored) if ignored and type(ignored) is tuple else _kept_pipeline(*given)
    except TypeError:  # Perhaps only unhashable: the checks say what is wrong.
        return _pipeline(*given)
