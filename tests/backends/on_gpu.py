"""What only a CUDA device can show. `make gpu-check` runs this file; its name keeps it out of `make test`."""

import pytest
import torch

import demitasse as dt
from demitasse import backends
from tests import private_cases
from tests.cases import IMAGENET, LAYOUTS, case
from tests.oracle import assert_close, assert_matches_reference
from tests.processes import python

LAYERS = [
    case("lrn", 4, 7, 33, 35),
    case("mvn", 2, 3, 301, 303),
    case("norm", 2, 12, 33, 35, groups=3),
    case("norm", 2, 4, 301, 303),
    case("gram", 2, 21, 75, 77),
    case("tv_loss", 4, 3, 101, 103, reduction="none"),
    case("data_normalize", 2, 3, 101, 103, steps=["returns", "center", "stdev", "additive"], **IMAGENET),
]
each_layer = pytest.mark.parametrize("layer", LAYERS, ids=str)


def both(layer, x):
    y = layer(x)
    return y.detach(), torch.autograd.grad(y, x, y.detach().cos())[0]


def test_cuda_tensors_take_triton_by_themselves():
    assert backends.choose(torch.zeros(1, device="cuda")) == "triton"


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@each_layer
def test_triton_never_waits_and_repeats_to_the_bit(layer, layout):
    x = layer.input(layout=layout, device="cuda").requires_grad_()
    torch.cuda.set_sync_debug_mode("error")
    try:
        first, *others = (both(layer, x) for _ in range(5))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(others, [first] * 4, rtol=0, atol=0)


@each_layer
def test_triton_replays_in_a_graph(layer):
    x, graph, side = layer.input(device="cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        both(layer, x.detach().requires_grad_())
    with torch.cuda.graph(graph):
        results = both(layer, x.detach().requires_grad_())
    x.copy_(x.flip(3))
    graph.replay()
    torch.testing.assert_close(results, both(layer, x.detach().requires_grad_()))


@each_layer
def test_triton_reads_a_tensor_that_starts_anywhere(layer):
    """A launch keeps the kernel that it compiled for aligned tensors."""
    x = layer.input(device="cuda").requires_grad_()
    expected, shifted = both(layer, x), torch.cat([x.new_zeros(1), x.flatten()])[1:].view_as(x)
    torch.testing.assert_close(both(layer, shifted), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["GroupNorm", "InstanceNorm2d"])
def test_triton_norms_give_pytorchs_types_under_autocast(name):
    x = torch.randn(2, 4, 9, 9, device="cuda", dtype=torch.bfloat16)
    with torch.autocast("cuda", torch.bfloat16):
        results = [
            getattr(nn, name)(*[4] * (1 + (name == "GroupNorm")), affine=True).cuda()(x) for nn in (dt.nn, torch.nn)
        ]
    torch.testing.assert_close(*results)


def test_without_a_c_compiler_triton_gives_way_to_the_reference(tmp_path):
    code = "import torch, demitasse as dt; print(dt.mvn(torch.tensor([[[1.0, 3.0]]]).cuda()).tolist())"
    assert python("-c", code, PATH=str(tmp_path), TRITON_CACHE_DIR=str(tmp_path)) == "[[[-1.0, 1.0]]]"


@each_layer
def test_triton_compiles_to_one_graph(layer):
    torch.compiler.reset()
    x = layer.input(device="cuda").requires_grad_()
    function = private_cases.norm if layer.layer == "norm" else getattr(dt, layer.layer)
    compiled = torch.compile(lambda x: function(x, **layer.arguments), fullgraph=True)
    torch.testing.assert_close(both(compiled, x), both(layer, x))


@pytest.mark.parametrize("shape", [(1, 3, 4096, 4096), (1000, 1000, 3, 3)], ids=str)
@pytest.mark.parametrize("layer", [case("mvn"), case("tv_loss"), case("data_normalize", steps="additive")], ids=str)
def test_triton_at_both_extremes(layer, shape):
    assert_matches_reference(layer, case(layer.layer, *shape).input(), "triton")


def test_triton_past_two_to_the_31_values():
    """Equal samples must give equal results, at the far end too."""
    if torch.cuda.mem_get_info()[0] < 30e9:
        pytest.skip("needs 30 GB free on the device")
    sample = case("data_normalize", 1, 4, 256, 256).input(torch.float16, device="cuda")
    x = sample.repeat(2**13 + 3, 1, 1, 1)
    layers = [case("lrn"), case("mvn"), case("tv_loss", reduction="none")]
    for layer in layers + [case("data_normalize", steps=step) for step in ("returns", "additive")]:
        results = []
        for data in (sample, x):
            y = layer(data.requires_grad_())
            results.append([y[-1].detach().clone(), torch.autograd.grad(y, data, y.detach().fill_(0.5))[0][-1].clone()])
            del y
        for expected, got in zip(*results, strict=True):
            assert_close(got, expected.double())
