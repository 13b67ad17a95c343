"""How long each layer takes, forward and backward."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from demitasse.net.graph import Node
from demitasse.net.layers.base import Layer, as_tuple
from demitasse.net.module import Net


def least_time(call: Callable[[], object], repeats: int, device: torch.device) -> float:
    """In seconds, after one call to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        call()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        times.append(time.perf_counter() - start)
    return min(times[1:])


def by_layer(net: Net, inputs: Sequence[Tensor], repeats: int) -> dict[Layer, list[float]]:
    """Each layer alone, unfused. A backward is to the bottoms, and to the weights that are not frozen."""
    times: dict[Layer, list[float]] = defaultdict(list)

    def watch(node: Node, bottoms: list[Tensor]) -> Any:
        layer, device = node.layer, inputs[0].device if inputs else torch.device("cpu")
        if node.is_automatic:
            return layer(*bottoms)
        times[layer].append(least_time(lambda: layer(*bottoms), repeats, device))
        with torch.enable_grad():
            leaves = [x.detach().requires_grad_() for x in bottoms]
            tops = as_tuple(layer(*leaves))
        ys, xs = ([x for x in group if x.requires_grad] for group in (tops, [*leaves, *layer.parameters()]))
        if ys and xs:
            dys = [torch.ones_like(y) for y in ys]
            times[layer].append(
                least_time(lambda: torch.autograd.grad(ys, xs, dys, True, allow_unused=True), repeats, device)
            )
        return [y.detach() for y in tops]

    with torch.no_grad():
        net.executor.run(
            dict(zip(net.input_values.values(), inputs, strict=True)), range(len(net.graph.names)), watch, fuses=False
        )
    return times
