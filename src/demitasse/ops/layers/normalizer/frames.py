"""pandas' tables and series as arrays, and back. pandas is never imported: whoever has one has done that."""

import reprlib
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from demitasse._support.errors import InputError


class Pandas(Protocol):
    """A DataFrame or a Series."""

    @property
    def iloc(self) -> Any: ...
    @property
    def shape(self) -> Any: ...
    def to_numpy(self) -> Any: ...


def is_pandas(x: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(x, (pandas.DataFrame, pandas.Series))


def column_names(x: Any) -> tuple[str, ...]:
    return (str(x.name),) if x.ndim == 1 else tuple(map(str, x.columns.tolist()))


def to_array(name: str, x: Any, ignored: Sequence[int]) -> NDArray[Any]:
    """`(rows, columns)`, in float32 if all the columns are, else in float64. The `ignored` ones may hold anything."""
    table = x.to_frame() if x.ndim == 1 else x.copy(deep=False) if ignored else x
    for c in ignored:
        table.isetitem(c, np.zeros(len(table), np.float32))
    dtypes = table.dtypes.tolist()
    for c, dtype in enumerate(dtypes):
        if dtype.kind not in "biuf":
            raise TypeError(
                f"{name} must hold numbers, but its column {table.columns[c]!r} holds {dtype}: convert or drop that,"
                f" make it the index, or pass it through with ignore_channels=[{c}]"
            )
    floats = np.float32 if all(dtype == np.float32 for dtype in dtypes) else np.float64
    if all(isinstance(dtype, np.dtype) for dtype in dtypes):
        return table.to_numpy(floats)  # Without a copy, where it can.
    return table.to_numpy(floats, na_value=np.nan)


def from_array(given: Any, array: NDArray[Any], ignored: Sequence[int]) -> Any:
    """An array like that of `to_array`, with the labels of `given` and its `ignored` columns."""
    pandas = sys.modules["pandas"]
    if given.ndim == 1:
        return given.copy() if ignored else pandas.Series(array[:, 0], given.index, name=given.name, copy=False)
    table = pandas.DataFrame(array, given.index, given.columns, copy=False)
    for c in ignored:
        table.isetitem(c, given.iloc[:, c].array.copy())
    return table


def row_names(statistics: Any) -> tuple[str, ...]:
    """Those of a Series such as `table.mean()`, unless its rows are merely numbered."""
    if not is_pandas(statistics) or statistics.ndim != 1 or statistics.index.tolist() == list(range(len(statistics))):
        return ()
    return tuple(map(str, statistics.index.tolist()))


def has_names(x: Any) -> bool:
    return x.ndim == 2 or x.name is not None


def positions(x: Any, known: tuple[str, ...]) -> list[int] | None:
    """Where each column of `x` is among those that statistics are for; or None, if they are just those."""
    if x.ndim == 1 and len(x) == len(known) > 1 and tuple(map(str, x.index.tolist())) == known:
        raise InputError("this Series is a row of the table, but a Series is read as a column: pass table.iloc[[n]]")
    names = column_names(x)
    if names == known or (len(known) == 1 and not has_names(x)):
        return None
    counts, places = Counter(known), {name: c for c, name in enumerate(known)}
    for name in names:
        if counts[name] != 1:
            column = f"the column {name!r}" if has_names(x) else "a Series without a name"
            raise InputError(
                f"{column} is not one of those that the statistics are for, {reprlib.repr(known)}, or is several of"
                " them: rename it, or pass an array to go by position"
            )
    return [places[name] for name in names]


def aligned(statistics: Any, x: Any) -> Any:
    """Statistics, or a pair of them, in the order of the columns of `x` if they have names."""
    if isinstance(statistics, tuple | list):
        return type(statistics)([aligned(each, x) for each in statistics])
    names = row_names(statistics)
    order = positions(x, names) if names else None
    return statistics if order is None else statistics.iloc[order]


def check_order(label: Any, x: Any) -> None:
    ours, theirs = column_names(label), column_names(x)
    if ours != theirs and sorted(ours) == sorted(theirs):
        raise InputError("label has the columns of x in another order: pass label[x.columns]")
