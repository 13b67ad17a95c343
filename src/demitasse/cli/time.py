"""`demitasse time`."""

from typing import Annotated

import typer

from demitasse.cli import models


def time(
    prototxt: models.Prototxt,
    weights: models.Weights = None,
    shapes: models.Shapes = None,
    iterations: Annotated[int, typer.Option(min=1, metavar="N", help="How often to time each; the best counts.")] = 10,
    phase: Annotated[str, typer.Option(metavar="test|train", help="The layers of which phase to take.")] = "test",
    device: Annotated[str, typer.Option(help="A PyTorch device, such as cuda.")] = "cpu",
    precision: models.Precision = "float32",
) -> None:
    """Time each layer of a Caffe model, forward and backward, on random input."""
    import torch

    from demitasse._support.devices import usable_device
    from demitasse.net import profile

    net, target = models.load(prototxt, weights, phase, precision=precision), usable_device(device)
    sizes = models.input_shapes(net, shapes)
    net.shapes(*sizes)
    inputs = [torch.rand(shape, device=target) for shape in sizes]
    times = profile.by_layer(net.to(target), inputs, iterations)
    with torch.no_grad():
        whole = profile.least_time(lambda: net(*inputs), iterations, target)

    def row(name: str, kind: str, *seconds: float) -> list[str]:
        return [name, kind, *(f"{1e3 * value:.3f}" for value in seconds), "", ""][:4]

    rows = [row(layer.layer_name, layer.layer_type, *seconds) for layer, seconds in times.items()]
    sums = row("all, one by one", "", *(sum(sum(seconds[i : i + 1]) for seconds in times.values()) for i in (0, 1)))
    models.print_table(
        [("layer", "type", "forward, ms", "backward, ms"), *rows, sums, row("the whole net", "", whole)], 2
    )
