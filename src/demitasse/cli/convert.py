"""`demitasse convert`."""

from pathlib import Path
from typing import Annotated

import typer

from demitasse._support.files import check_output
from demitasse.cli import models


def convert(
    prototxt: models.Prototxt,
    weights: models.Weights = None,
    *,
    output: Annotated[Path, typer.Option("--output", "-o", help="An .onnx file, or .pt2 for a torch.export program.")],
    shapes: models.Shapes = None,
) -> None:
    """Write a Caffe model as ONNX or as a torch.export program, and check it against the model."""
    from demitasse.net import export

    check_output(output, export.FORMATS, [prototxt, weights or prototxt])
    net = models.load(prototxt, weights, needs_weights=True)
    free, difference = export.convert(net, output, models.input_shapes(net, shapes))
    sizes = f"free {', '.join(free)}" if free else "fixed shapes"
    print(f"Saved {typer.format_filename(output)} ({sizes}); it differs from the model by {difference:.1g}")
