"""Plans a `Rescale`.

A set of planes that fits in a program's registers is read once. A larger one is read twice by one program, the second
time from the cache. The largest take three launches, which measure their pieces, merge those, and apply.
"""

from typing import Any

from torch import Tensor

from demitasse.backends.descriptions import Affine, Rescale
from demitasse.backends.geometry import Planes, ceil_div, channel_table, power_of_two, rescaled_planes
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.spec import Spec, working_type
from demitasse.backends.triton import rescale_kernels, statistics
from demitasse.backends.triton.launch import Table, launcher, types_for
from demitasse.backends.triton.planes import Tiling, tiling

_HELD = 1 << 16  # Bytes that a program can hold in registers, with room to work.
_CACHED = 1 << 18  # Bytes of each running program that the second-level cache can keep.
_LOOP_TILE = 1 << 15  # Bytes of a tile, for sets that are read twice.
_SPLIT_TILE = 2048  # Values of a tile, for sets that are cut into pieces.
_NARROW = 64  # Bytes of each channels-last position, for a program that takes whole sets.
_PROGRAMS = 1024  # Enough to fill a large device.
_MOST_STEPS = 32  # The first tile's mean is the shift, whose error grows with the steps.
_MERGED = 2048  # Parts that one program merges.


def _whole_sets(x: Spec, planes: Planes, pool: int, tile: int) -> Tiling | None:
    """Tiles in which a program has all of its sets."""
    if pool == 1:
        tiles = tiling(x, planes, tile, _NARROW)
    elif pool <= 256:
        width = power_of_two(pool)
        tiles = Tiling(x, planes, min(power_of_two(planes.positions), max(tile // width, 1)), width, pool)
    else:
        return None
    return tiles._replace(steps=tiles.pieces)


def _tiles(x: Spec, planes: Planes, pool: int, how: Rescale, backward: bool) -> tuple[Tiling, bool]:
    """How to measure, and whether the same programs then apply."""
    reads = 1 + backward
    size = working_type(x.dtype).itemsize * reads
    held = _whole_sets(x, planes, pool, _HELD // size)
    if held and held.steps == 1:
        return held._replace(per_thread=(32 if held.positions * held.width > 4096 else 16) // reads), True
    looped = None if how.gaps else _whole_sets(x, planes, pool, _LOOP_TILE // size)
    is_cached = looped and looped.group * planes.positions * x.dtype.itemsize * reads <= _CACHED
    if looped and is_cached and looped.steps <= 2 * _MOST_STEPS:
        return looped._replace(per_thread=32 // size), True
    tiles = tiling(x, planes, _SPLIT_TILE)
    steps = 1 if how.gaps else min(ceil_div(tiles.groups * tiles.pieces, _PROGRAMS), _MOST_STEPS, tiles.pieces)
    return tiles._replace(steps=steps, per_thread=8), False


def _table_tile(count: int) -> dict[str, int]:
    """For a kernel that reduces rows of `count` statistics."""
    columns = min(power_of_two(count), _MERGED)
    return {"ROWS": max(128 // columns, 1), "COLUMNS": columns}


class _Job:
    """What the launches of one rescale share. `tensors` are `x`, `dy` and `dx`; or `x` twice and `y`."""

    def __init__(
        self, plan: Plan, tensors: tuple[Buffer, Buffer, Buffer], how: Rescale, affine: Affine | None, backward: bool
    ) -> None:
        self._plan, self._tensors, self._how, self._affine, self._backward = plan, tensors, how, affine, backward
        self._x = x = tensors[0].spec
        self._rows = channel_table(x, how.ignored, how.origin, how.gain, how.bias)
        self._has_table = bool(how.ignored) or len(self._rows[0]) > 1
        self._planes, self._pool = rescaled_planes(x, how, by_channel=bool(affine) or self._has_table)
        self._weights = (affine.weight, affine.bias) if affine else tensors[:2]
        ranges = how.spread == "range"
        fields = True, True, True, how.spread == "stdev", backward, backward, ranges, ranges, *[ranges and backward] * 2
        self._used = sum(1 << n for n, is_used in enumerate(fields) if is_used and how.measures)

    def _new_statistics(self, count: int) -> Buffer:
        return self._plan.temporary(self._used.bit_length() * count, working_type(self._x.dtype))

    def _add_phase(self, phase: str, tiles: Tiling, parts: Buffer, sets: Buffer) -> None:
        how = self._how
        arguments: dict[str, Any] = {
            "channels": self._x.channels if self._affine else len(self._rows[0]),
            "steps": tiles.steps, "origin_": how.origin[0], "gain_": how.gain[0], "bias_": how.bias[0],
            "eps": how.eps, "variance_eps": how.variance_eps,
            "LOG": how.log, "CENTER": how.center, "SPREAD": how.spread, "GAPS": how.gaps, "BACKWARD": self._backward,
            "IGNORES": bool(how.ignored), "USED": self._used, "PHASE": phase, "LOOPS": tiles.steps > 1,
            "CONSTANTS": "weights" if self._affine else "table" if self._has_table else "numbers",
            "POOL": self._pool,
        }  # fmt: skip
        run, table = tiles.launcher(rescale_kernels.rescale, **arguments), Table(self._rows, self._has_table)

        def launch(x: Tensor, dy: Tensor, out: Tensor, parts: Tensor, sets: Tensor, *weights: Tensor) -> None:
            run(x, dy, out, parts, sets, table.beside(x), *weights)

        self._plan.add(launch, *self._tensors, parts, sets, *self._weights)

    def _merged(self, parts: Buffer, pieces: int) -> Buffer:
        """The sets' statistics. More parts than a program takes are merged in rounds."""
        sets, count = self._planes.number // self._pool, self._pool * pieces
        is_weighted = bool(self._affine) and self._pool > 1
        while count > 1:
            tile = _table_tile(count)
            left = ceil_div(count, tile["COLUMNS"])
            merge = launcher(
                statistics.merge, ceil_div(sets, tile["ROWS"]) * left, max(tile["COLUMNS"] // 256, 1),
                sets=sets, count=count, pieces=pieces, channels=self._x.channels, WEIGHTED=is_weighted,
                USED=self._used, INDEX=types_for(self._x)["INDEX"], **tile,
            )  # fmt: skip
            self._plan.add(merge, parts, fewer := self._new_statistics(sets * left), self._weights[0])
            parts, count, is_weighted = fewer, left, False
        return parts

    def _add_weight_gradients(self, affine: Affine, parts: Buffer, sets: Buffer, pieces: int) -> None:
        channels, tile = self._x.channels, _table_tile(self._x.shape[0] * pieces)
        gradients = launcher(
            rescale_kernels.weight_gradients, ceil_div(channels, tile["ROWS"]), max(tile["COLUMNS"] // 128, 1),
            planes=self._planes.number, pieces=pieces, channels=channels, variance_eps=self._how.variance_eps,
            POOL=self._pool, USED=self._used, **tile, **types_for(self._x),
        )  # fmt: skip
        self._plan.add(gradients, parts, sets, affine.dweight, affine.dbias)

    def add_all(self) -> None:
        planes, parts, sets = self._planes, self._tensors[0], self._tensors[0]
        if not self._how.measures:
            self._add_phase("apply", tiling(self._x, planes), parts, sets)
            return
        tiles, applies = _tiles(self._x, planes, self._pool, self._how, self._backward)
        has_gradients = self._affine and self._backward
        if has_gradients or not applies:
            parts = sets = self._new_statistics(planes.number * tiles.pieces)
        if applies:
            if has_gradients and self._pool > 1:
                sets = self._new_statistics(planes.number // self._pool)
            self._add_phase("both", tiles, parts, sets)
        else:
            self._add_phase("measure", tiles, parts, sets)
            sets = self._merged(parts, tiles.pieces)
            self._add_phase("apply", tiling(self._x, planes), parts, sets)
        if self._affine and self._backward:
            self._add_weight_gradients(self._affine, parts, sets, tiles.pieces)


def forward(plan: Plan, x: Buffer, y: Buffer, how: Rescale, affine: Affine | None) -> None:
    _Job(plan, (x, x, y), how, affine, backward=False).add_all()


def backward(plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, how: Rescale, affine: Affine | None) -> None:
    _Job(plan, (x, dy, dx), how, affine, backward=True).add_all()
