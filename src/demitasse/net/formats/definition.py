"""What a prototxt defines for one phase, level and set of stages."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from demitasse._support.errors import InputError
from demitasse.net.formats import prototxt, sources, upgrade
from demitasse.net.formats.prototxt import UnknownField
from demitasse.net.formats.schema import Message, settings
from demitasse.net.formats.sources import Source


class Entry(NamedTuple):
    """One layer, as it is written."""

    message: Message  # A `LayerParameter`.
    unknown_fields: Sequence[UnknownField] = ()
    folder: Path = Path()  # Of the prototxt.


class Definition(NamedTuple):
    name: str
    source: str  # How messages name the file.
    entries: list[Entry]
    is_training: bool
    forces_backward: bool


def _meets(message: Message, phase: str, level: int, stages: set[str]) -> bool:
    rule = settings(message)
    return (
        ("phase" not in rule.given or rule.phase == phase)
        and ("min_level" not in rule.given or level >= rule.min_level)
        and ("max_level" not in rule.given or level <= rule.max_level)
        and stages.issuperset(rule.stage)
        and stages.isdisjoint(rule.not_stage)
    )


def _is_included(layer: Message, phase: str, level: int, stages: set[str]) -> bool:
    if layer.include and layer.exclude:
        raise InputError(f"layer {layer.name!r} has both include and exclude rules: keep one kind")
    return any(_meets(rule, phase, level, stages) for rule in layer.include or layer.exclude) == bool(layer.include)


def read(source: Source, phase: str = "test", stages: Sequence[str] = (), level: int = 0) -> Definition:
    if not isinstance(phase, str) or phase.upper() not in ("TRAIN", "TEST"):
        raise InputError(f"phase must be 'train' or 'test', got {phase!r}")
    (net, unknown_fields), name = prototxt.read(source), sources.describe(source, "prototxt")
    state = phase.upper(), level, {*net.state.stage, *([stages] if isinstance(stages, str) else stages)}
    folder = Path() if isinstance(source, bytes) else Path(source).parent
    try:
        entries = [
            Entry(layer, unknown_fields.get(place, ()), folder)
            for place, layer in upgrade.layers(net)
            if _is_included(layer, *state)
        ]
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if not entries:
        raise InputError(f"{name} has no layers in the phase {phase!r}")
    return Definition(net.name, name, entries, phase.upper() == "TRAIN", net.force_backward)
