"""What the commands on Caffe models share."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from demitasse._support.errors import InputError

if TYPE_CHECKING:
    from demitasse.net.module import Net

Prototxt = Annotated[Path, typer.Argument(help="The net's definition.")]
Weights = Annotated[Path | None, typer.Argument(help="Its .caffemodel. Without one, the fillers are used.")]
Precision = Annotated[
    Literal["float32", "int16"],
    typer.Option(metavar="float32|int16", help="Of the products in convolutions on a CPU. int16 is usually quicker."),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", help="An input's shape, such as 1,3,300,300; once for each. By default, the prototxt's."),
]


def load(
    prototxt: Path, weights: Path | None, phase: Any = "test", needs_weights: bool = False, precision: str = "float32"
) -> "Net":
    from demitasse.net import loading
    from demitasse.net.formats import definition

    net, complaint = loading.build(definition.read(prototxt, phase), weights)
    if complaint:
        raise InputError(complaint)
    if needs_weights and weights is None and any(net.layers[name].declared for name in net.layers):
        typer.echo("demitasse: no weights were given, so the fillers' values are used", err=True)
    net.executor.use_int16(precision == "int16")
    return net


def whole_numbers(option: str, text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\s*\d{1,18}(\s*[,x× ]\s*\d{1,18})*\s*", text):
        raise InputError(f"{option} must be whole numbers with commas between them, got {text!r}")
    return tuple(map(int, re.findall(r"\d+", text)))


def input_shapes(net: "Net", given: Sequence[str] | None) -> list[tuple[int, ...]]:
    if len(given or ()) > len(net.inputs):
        raise InputError(f"--shape is given {len(given or ())} times, but the net's inputs are {list(net.inputs)}")
    shapes = [whole_numbers("--shape", text) for text in given or ()]
    for name, shape in list(net.inputs.items())[len(shapes) :]:
        if shape is None:
            raise InputError(
                f"the prototxt gives no shape for the input {name!r}: give --shape for each of {list(net.inputs)}"
            )
        shapes.append(shape)
    return shapes


def printable(text: object) -> str:
    """Names come from the file, and must not steer the terminal."""
    return str(text) if str(text).isprintable() else repr(text)


def print_table(rows: Iterable[Sequence[object]], numbers: int) -> None:
    """The last `numbers` columns are aligned to the right."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligners = [str.ljust] * (len(widths) - numbers) + [str.rjust] * numbers
    for row in cells:
        print("  ".join(align(cell, width) for align, cell, width in zip(aligners, row, widths, strict=True)).rstrip())
