"""`demitasse inspect`."""

from typing import Annotated

import typer

from demitasse.cli import models


def inspect(
    prototxt: models.Prototxt,
    weights: models.Weights = None,
    shapes: models.Shapes = None,
    phase: Annotated[str, typer.Option(metavar="test|train", help="The layers of which phase to take.")] = "test",
) -> None:
    """List a Caffe model's layers, with their shapes, parameters and FLOPs (of matrix products and convolutions)."""
    from demitasse.net.limits import show

    net = models.load(prototxt, weights, phase)
    given = dict(zip(net.input_values.values(), models.input_shapes(net, shapes), strict=True))
    found = net.executor.shapes(given, tuple(range(len(net.graph.names))))
    rows, work = [("layer", "type", "top", "parameters", "FLOPs")], 0
    for node in (node for node in net.graph.nodes if not node.is_automatic):
        layer, tops = node.layer, [found[value] for value in node.outputs]
        flops = layer.flops([found[value] for value in node.inputs], tops)
        size = sum(x.numel() for x in layer.tensors())
        counts = [f"{number:,}" if number else "" for number in (size, flops)]
        kind = f"{layer.layer_type} (frozen: {', '.join(frozen)})" if (frozen := layer.frozen()) else layer.layer_type
        rows.append((layer.layer_name, kind, ", ".join(map(show, tops)), counts[0], counts[1]))
        work += flops
    total = sum(x.numel() for x in dict.fromkeys(net.state_dict(keep_vars=True).values()))
    models.print_table([*rows, ("total", "", "", f"{total:,}", f"{work:,}")], 2)
