"""Times the public call of each layer beside every peer that computes the same thing."""

import numpy as np
import torch

import demitasse as dt
from benchmarks.layers import onnx_peers, torch_peers
from benchmarks.report import BYTES, OURS
from benchmarks.timing import agrees, copies, race
from tests.cases import ALEXNET

OWN_THREADS = "NumPy", "ONNX Runtime", "OpenVINO"


def _check(name, case, got, expected):
    if not agrees(torch.as_tensor(got), expected):
        raise AssertionError(f"{name} differs from demitasse on {case}")


def _torch_ways(case):
    ways = getattr(torch_peers, case.layer)(case.shape, **case.arguments)
    torch.compiler.reset()
    # The first way is the plain formula, which gives the compiler most to fuse.
    return [("PyTorch", way) for way in ways] + [("torch.compile", torch.compile(ways[0], dynamic=False))]


def _numpy_gram(case, x):
    """NumPy calls BLAS's symmetric product for `a @ a.T`."""
    rows, scale = x.flatten(2).numpy(), torch_peers.gram_scale(case.shape, **case.arguments)

    def call():
        g = rows @ rows.mT
        return g if scale == 1 else np.multiply(g, scale, out=g)

    return call


def _forwards(case, x, y, ways):
    for name, way in ways:
        yield name, lambda way=way: way(x), None
    if case.layer == "gram":
        yield "NumPy", _numpy_gram(case, x), None
    yield from onnx_peers.runs(case, x, y.shape == x.shape)


def _race(ours, peers, x, count):
    """Seconds for each library at its fastest, and for moving the bytes of `count` copies; and for one copy."""
    buffer = torch.empty_like(x)
    calls = {(OURS, 0): ours, (BYTES, 0): lambda: buffer.copy_(x)}
    calls |= {(name, n): call for n, (name, call) in enumerate(peers)}
    times = race(calls, always=[(OURS, 0), (BYTES, 0)], pool=lambda key: key if key[0] in OWN_THREADS else "")
    best = {name: min(seconds for (other, _), seconds in times.items() if other == name) for name, _ in times}
    return best | {BYTES: best[BYTES] * count}, best[BYTES]


def time_case(case, layout):
    """Seconds by library, for the forward and for forward + backward."""
    layer, arguments = getattr(dt, case.layer), case.arguments
    x = case.input(layout=layout)
    y, ways, peers = case(x), _torch_ways(case), []
    for name, call, axes in _forwards(case, x, y, ways):
        _check(name, case, call() if axes is None else call().transpose(axes), y)
        peers.append((name, call))
    forward_copies, both_copies = copies(x, y)
    forward, copy = _race(lambda: layer(x, **arguments), peers, x, forward_copies)

    leaf, dy = x.detach().requires_grad_(), torch.randn_like(y)

    def both(function):
        return lambda: torch.autograd.grad(function(leaf), leaf, dy)[0]

    ours, peers = both(lambda x: layer(x, **arguments)), [(name, both(way)) for name, way in ways]
    for name, call in peers:
        _check(name, case, call(), ours())
    if case.arguments == ALEXNET:
        peers.append(("torch.nn.LocalResponseNorm", both(torch.nn.LocalResponseNorm(5))))
    return {"forward": forward, "forward + backward": _race(ours, peers, x, both_copies)[0], "copy": copy}
