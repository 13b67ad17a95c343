"""The layers in other types, layouts and interfaces, and with unusual arguments, against PyTorch."""

import contextlib
import itertools
import statistics

import torch

import demitasse as dt
from benchmarks.layers import torch_peers
from benchmarks.report import OURS
from benchmarks.timing import agrees, race, threads
from tests.cases import WITHIN, Case, case

SMALL, LARGE = (2, 19, 29, 31), (32, 43, 61, 67)
MODULES = {"lrn": "LRN", "mvn": "MVN", "gram": "Gram", "tv_loss": "TVLoss", "data_normalize": "DataNormalizer"}
UNUSUAL = [
    case("lrn", 4, 150, 31, 33, size=51, beta=0.4),
    case("lrn", 2, 11, 181, 183, size=15, **WITHIN),
    case("lrn", 20011, 13, size=3),
    case("lrn", 3, 2, 400003),
    case("mvn", 50021, 7, 3),
    case("mvn", 1, 1, 1501, 1499),
    case("mvn", 30011, 24, across_channels=True),
    case("mvn", 2, 7, 19, 53, 59),
    case("gram", 20011, 3, 5),
    case("gram", 1001, 17, 9),
    case("gram", 1, 2053, 11),
    case("gram", 1, 1, 2000003),
    case("gram", 1, 1031, 37, 41),
    case("tv_loss", 9001, 3, 4, 5, reduction="none"),
    case("tv_loss", 1, 1, 2, 500009),
    case("tv_loss", 1, 1, 300007, 3, beta=0.7),
    case("data_normalize", 40009, 2, 5, steps=["additive"]),
    case("data_normalize", 1, 1, 2000003, steps=["additive"]),
    case("data_normalize", 40009, 2, 5, steps=["returns"]),
    case("data_normalize", 20011, 3, 2, 3, steps=["range"]),
    case("data_normalize", 7, 301, 503, steps=["center", "stdev"], ignore_channels=list(range(0, 301, 2))),
]


def _usual(layer, shape):
    return Case(layer, shape, {"steps": ["center", "stdev"]} if layer == "data_normalize" else {})


def _ways(each):
    return getattr(torch_peers, each.layer)(each.shape, **each.arguments)


def _seconds(ours, ways, x, backward=False):
    """Ours, and the fastest way that PyTorch has for this input."""
    expected = ways[0](torch.as_tensor(x).double())
    assert agrees(torch.as_tensor(ours(x)).double(), expected) or x.itemsize == 2

    def call(way, x):
        if not backward:
            return lambda: way(x)
        leaf, dy = x.detach().requires_grad_(), torch.randn_like(way(x))
        return lambda: torch.autograd.grad(way(leaf), leaf, dy)

    calls = {OURS: call(ours, x)}
    for number, way in enumerate(ways):
        with contextlib.suppress(RuntimeError, ValueError):  # Not each takes every type and number of axes.
            way(torch.as_tensor(x))
            calls[number] = call(way, torch.as_tensor(x))
    times = race(calls, always=[OURS], pool=lambda _: "")
    return times.pop(OURS), min(times.values())


def _at_new_sizes(layer):
    """More sizes than plans are kept for."""
    cases = [_usual(layer, (2, 19, height, width)) for height in range(20, 45) for width in range(20, 45)]
    calls = [(each, _ways(each), each.input()) for each in cases]
    ours, theirs = (itertools.cycle(calls) for _ in range(2))

    def run(which, way):
        each, ways, x = next(which)
        return each(x) if way is None else ways[way](x)

    times = race(
        {OURS: lambda: run(ours, None), **{n: lambda n=n: run(theirs, n) for n in range(len(calls[0][1]))}}, [OURS]
    )
    return times.pop(OURS), min(times.values())


def _variants(each):
    ways, x = _ways(each), each.input()
    for dtype in (torch.float64, torch.float16, torch.bfloat16):
        yield str(dtype).removeprefix("torch."), _seconds(each, ways, x.to(dtype))
    yield (
        "bfloat16, channels-last, with the backward",
        _seconds(each, ways, each.input(torch.bfloat16, "channels_last"), True),
    )
    yield "every second value", _seconds(each, ways, each.input(layout="strided"))
    yield "transposed", _seconds(each, ways, x.mT.contiguous().mT)
    yield "a NumPy array", _seconds(each, ways, x.numpy())
    yield "as a module", _seconds(getattr(dt.nn, MODULES[each.layer])(**each.arguments), ways, x)
    with threads(1):
        yield "one thread", _seconds(each, ways, x)
    torch.compiler.reset()
    ours, theirs = (torch.compile(way, dynamic=False) for way in (lambda x: each(x), ways[0]))
    yield "under `torch.compile`, as its peer is", _seconds(ours, [theirs], x)


def rows(_):
    for shape in (SMALL, LARGE):
        found = {}
        for layer in MODULES:
            for title, seconds in _variants(_usual(layer, shape)):
                found.setdefault(title, {})[layer] = seconds
        for title, by_layer in found.items():
            worst = min(by_layer, key=lambda layer: by_layer[layer][1] / by_layer[layer][0])
            ours, theirs = map(statistics.geometric_mean, zip(*by_layer.values(), strict=True))
            least = f"least `{worst}`, {by_layer[worst][1] / by_layer[worst][0]:.2f}×"
            yield f"all five, {'×'.join(map(str, shape))}, {title} ({least})", ours, "PyTorch", theirs
    for layer in MODULES:
        ours, theirs = _at_new_sizes(layer)
        yield f"`{layer}`, small, a new size each call", ours, "PyTorch", theirs
    for each in UNUSUAL:
        ours, theirs = _seconds(each, _ways(each), each.input(), True)
        settings = each.settings.partition("[0,2,4")
        yield (
            f"`{each.layer}` {'×'.join(map(str, each.shape))} {settings[0]}{'half' * bool(settings[1])}",
            ours,
            "PyTorch",
            theirs,
        )
