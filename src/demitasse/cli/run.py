"""`demitasse run`."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from demitasse._support.errors import InputError
from demitasse._support.files import check_output, replacing
from demitasse.cli import models


def _save_arrays(path: Path, runs: Sequence[Mapping[str, Any]]) -> None:
    """As `np.savez` would, if a blob could not have the name of one of its arguments."""
    import numpy as np

    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for number, arrays in enumerate(runs):
            folder = f"{number}/" if len(runs) > 1 else ""
            for name, array in arrays.items():
                with archive.open(f"{folder}{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, array)


def run(
    prototxt: models.Prototxt,
    weights: models.Weights = None,
    *,
    inputs: Annotated[
        list[Path],
        typer.Option(
            "--input", "-i", help="A picture or a .npy file. Repeat it for more inputs of the net, or more runs."
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .npz file for the blobs, or a picture to draw the boxes in."),
    ] = None,
    mean: Annotated[
        str, typer.Option(help="Numbers in the net's order of channels, or a .binaryproto or .npy file.")
    ] = "0",
    scale: Annotated[float, typer.Option(help="The input is (values from 0 to 255 - mean) * scale.")] = 1.0,
    order: Annotated[
        Literal["bgr", "rgb"], typer.Option(case_sensitive=False, metavar="bgr|rgb", help="Of a picture's channels.")
    ] = "bgr",
    size: Annotated[str | None, typer.Option(help="Such as 300x200, or full. By default, the prototxt's.")] = None,
    blobs: Annotated[list[str] | None, typer.Option("--blob", help="A blob to give in place of the outputs.")] = None,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="How many classes to list.")] = 5,
    threshold: Annotated[float, typer.Option(help="The least score of a box that is listed or drawn.")] = 0.5,
    labels: Annotated[
        Path | None, typer.Option(help="A UTF-8 text file with one line, a name, for each class.")
    ] = None,
    device: Annotated[str, typer.Option(help="A PyTorch device, such as cuda.")] = "cpu",
    precision: models.Precision = "float32",
) -> None:
    """Run a Caffe model on pictures or arrays, and list the best classes or the boxes."""
    import torch

    from demitasse._support import saving
    from demitasse._support.devices import usable_device
    from demitasse.cli import feeding, showing
    from demitasse.cli import labels as label_files
    from demitasse.net.layers.detection import detection_blobs

    if output:
        check_output(output, [".npz", *saving.FORMATS], [*inputs, prototxt, weights or prototxt])
    preparation = feeding.Preparation(feeding.read_mean(mean), scale, order, size)
    names = label_files.read(labels) if labels else []
    net = models.load(prototxt, weights, needs_weights=True, precision=precision).to(usable_device(device))
    detectors = detection_blobs(net.modules())
    count, draws = len(net.inputs), output and output.suffix.lower() != ".npz"
    if not count or len(inputs) % count:
        raise InputError(f"each run needs an --input for each of {list(net.inputs)}, but {len(inputs)} are given")
    if draws and not (
        len(inputs) == count and inputs[0].suffix.lower() != ".npy" and detectors.keys() & {*(blobs or net.outputs)}
    ):
        raise InputError("boxes are drawn for one picture and a net with DetectionOutput: give a .npz file as --output")
    runs = []
    for start in range(0, len(inputs), count):
        paths, shapes = inputs[start : start + count], list(net.inputs.values())
        x, image = preparation.read(paths[0], shapes[0])
        others = map(preparation.read_other, paths[1:], shapes[1:])
        with torch.no_grad():
            results = {name: y.numpy(force=True) for name, y in net(x, *others, outputs=blobs or None).items()}
        classes = {name: detectors.get(name) or showing.class_count(y) for name, y in results.items()}
        if labels:
            label_files.check_count(labels, names, [count for count in classes.values() if count])
        print(typer.format_filename(paths[0]))
        for name, y in results.items():
            own = names if len(names) == classes[name] else []
            if name not in detectors:
                showing.print_blob(name, y, top, own)
                continue
            showing.print_boxes(name, rows := showing.boxes(y, threshold, image), own)
            if image and draws:
                showing.draw_boxes(image, rows, own)
        if output:
            runs.append(results)
    if output:
        saving.save(saving.Output(image), output, inputs) if image and draws else _save_arrays(output, runs)
        print(f"Saved {typer.format_filename(output)}")
