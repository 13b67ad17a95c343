"""Times the Triton back end beside PyTorch. Run as `measure I N`, it only compiles the I-th of N shares."""

import copy
import functools
import sys
import timeit

import torch
import triton.testing

import demitasse as dt
from benchmarks.layers import torch_peers
from benchmarks.report import BYTES, OURS, PASSES, about
from benchmarks.style import baseline
from benchmarks.timing import agrees, copies, forward_and_backward
from demitasse.options import FIRST_OBJECTIVE, StyleOptions
from demitasse.style.features import vgg
from demitasse.style.features.backbone import Backbone
from demitasse.style.features.encoder import Encoder
from demitasse.style.losses.gram import style_grams
from demitasse.style.losses.objective import Objective
from demitasse.style.losses.term import Region, Targets
from demitasse.style.optim import lbfgs
from demitasse.style.tiling.tiled_encoder import TiledEncoder
from tests.cases import ALEXNET, IMAGENET, case

ON_GPU = [
    case("lrn", 128, 96, 55, 55, **ALEXNET),
    case("lrn", 256, 32, 64, 64, size=3, region="within_channel"),
    case("mvn", 128, 96, 55, 55),
    case("mvn", 1, 3, 4096, 4096),
    case("mvn", 2000, 512, 3, 3),
    case("norm", 16, 64, 128, 128),
    case("norm", 16, 320, 64, 64, groups=32),
    case("norm", 2, 128, 512, 512, groups=32),
    case("gram", 1, 64, 768, 1024, normalize="positions"),
    case("gram", 1, 512, 96, 128, normalize="positions"),
    case("tv_loss", 1, 3, 4096, 4096),
    case("tv_loss", 2048, 3, 64, 64, beta=1.0, isotropic=False, reduction="none"),
    case("data_normalize", 256, 3, 224, 224, steps=["center", "stdev"], **IMAGENET),
    case("data_normalize", 256, 3, 224, 224, steps=["range"]),
    case("data_normalize", 512, 16, 4096, steps=["additive"]),
]


def jobs(device):
    """The cases and layouts to time: on the interpreter, one small case of each layer."""
    if device == "cuda":
        return [(each, layout) for layout in ("contiguous", "channels_last") for each in ON_GPU]
    firsts = {each.layer: each for each in reversed(ON_GPU)}.values()
    return [(case(each.layer, 2, 3, 6, 7, **each.arguments), "channels_last") for each in firsts]


def _seconds(call, device):
    if device == "cpu":
        return timeit.timeit(call, number=1)
    return triton.testing.do_bench(call, warmup=10, rep=60, return_mode="median") / 1e3  # Events, and a cold L2 cache.


def _contestants(case, layout, device):
    """The input, and for each pass a list of names and calls, ours first."""
    x = case.input(layout=layout, device=device)
    with torch.device(device):
        ways = getattr(torch_peers, case.layer)(case.shape, **case.arguments)
    torch.compiler.reset()
    compiled = torch.compile(ways[0], dynamic=False, backend="inductor" if device == "cuda" else "aot_eager")
    ours = dt.accelerate(copy.deepcopy(ways[0])) if case.layer == "norm" else case
    functions = [(OURS, ours), *(("PyTorch", way) for way in ways), ("torch.compile", compiled)]
    forwards = [(name, torch.no_grad()(functools.partial(f, x))) for name, f in functions]
    return x, (forwards, [(name, forward_and_backward(f, x)) for name, f in functions])


def time_case(case, layout, device):
    row = about(case, layout) | {"disagrees": []}
    with dt.use_backend("triton"):
        x, passes = _contestants(case, layout, device)
        buffer = torch.empty_like(x)
        copying = _seconds(lambda: buffer.copy_(x), device)
        for title, calls, count in zip(PASSES, passes, copies(x, case(x)), strict=True):
            times, ours = {BYTES: copying * count}, calls[0][1]()
            for name, call in calls:
                if not agrees(call(), ours):
                    row["disagrees"].append(name)
                times[name] = min(_seconds(call, device), times.get(name, float("inf")))
            row[title] = times
    return row


def time_style(device):
    """Seconds for a whole step, with random weights and pictures, once the optimiser's history is full."""
    torch.manual_seed(0)
    shape, dtype, steps = (
        ((1, 3, 384, 512), torch.bfloat16, 30) if device == "cuda" else ((1, 3, 16, 16), torch.float32, 1)
    )
    tensors = {}
    for _, key, size in vgg.convolutions("vgg16"):
        tensors |= {
            f"{key}.weight": torch.nn.init.kaiming_normal_(torch.empty(size)),
            f"{key}.bias": torch.zeros(size[0]),
        }
    content, style = torch.rand(shape, device=device), torch.rand(shape, device=device) ** 3

    def seconds(step):
        def run():
            for _ in range(steps):
                step()
            content.sum().item()  # Waits for the device.

        return min(timeit.repeat(run, number=1, repeat=3 if steps > 1 else 1)) / steps

    options = StyleOptions(**FIRST_OBJECTIVE)  # The baseline's.
    with dt.use_backend("triton"), torch.no_grad():
        encoder = Encoder.of(Backbone(vgg.source(tensors, None), torch.device(device), dtype), options)
        regions = [Region(style_grams(TiledEncoder(encoder), style, None))]
        loss = Objective.of(TiledEncoder(encoder), Targets(*shape[2:], content, regions), options)
        ours = seconds(lbfgs.minimise(loss.with_gradient, lbfgs.State.at(content)).__next__)
    plain = baseline.objective(tensors, content, style, dtype)
    return {
        "size": f"{shape[3]}×{shape[2]}, {str(dtype)[6:]}",
        OURS: ours,
        "PyTorch": seconds(baseline.stepper(plain, content.clone().requires_grad_(), lbfgs.HISTORY)),
    }


if __name__ == "__main__":
    shard, shards = map(int, sys.argv[1:])
    for job in jobs("cuda")[shard::shards]:
        for calls in _contestants(*job, "cuda")[1]:
            for _, call in calls:
                call()
        torch.cuda.empty_cache()
