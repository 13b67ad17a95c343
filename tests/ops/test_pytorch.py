"""The layers inside the rest of PyTorch."""

import copy
import io
import pickle

import pytest
import torch
from torch.autograd import forward_ad

import demitasse as dt
from demitasse.ops.layers import gram, lrn, norms, rescale, series, tv_loss
from tests.cases import IMAGENET, LAYOUTS, arrange, case
from tests.oracle import assert_close
from tests.private_cases import norm_weights
from tests.processes import torchscript

SHAPE = 2, 3, 3, 4
SMALL = [
    case("lrn", *SHAPE, size=2),
    case("lrn", *SHAPE, size=3, beta=0.6, region="within_channel"),
    case("mvn", *SHAPE, eps=0.5),
    case("norm", *SHAPE),
    case("norm", *SHAPE, groups=1),
    case("gram", *SHAPE, normalize="all"),
    case("tv_loss", *SHAPE),
    case("tv_loss", *SHAPE, beta=2.5, reduction="none"),
    case("data_normalize", *SHAPE, steps=["log", "range", "additive"], ignore_channels=[1]),
    case("data_normalize", *SHAPE, steps=["returns", "center", "stdev"], **IMAGENET),
]
MODULES = {"lrn": "LRN", "mvn": "MVN", "gram": "Gram", "tv_loss": "TVLoss", "data_normalize": "DataNormalizer"}
each_layer = pytest.mark.parametrize("layer", SMALL, ids=str)


def module_of(layer):
    if layer.layer == "norm":
        module = dt.nn.GroupNorm(1, 3) if layer.arguments else dt.nn.InstanceNorm2d(3, affine=True)
        module.weight.data, module.bias.data = norm_weights(layer.input())
        return module
    return getattr(dt.nn, MODULES[layer.layer])(**layer.arguments)


class Everything(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList([*map(module_of, SMALL), dt.nn.LocalResponseNorm(2)])

    def forward(self, x):
        return [layer(x) for layer in self.layers]


def results_and_gradient(model, x):
    x = x.detach().requires_grad_()
    results = model(x)
    return [*results, *torch.autograd.grad(sum(y.sin().sum() for y in results), x)]


@each_layer
def test_first_and_second_derivatives_match_finite_differences(layer):
    x = layer.input(torch.float64).requires_grad_()
    assert torch.autograd.gradcheck(layer, x, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(layer, x, check_fwd_over_rev=True, fast_mode=True)


def test_a_scaled_gram_gradient_has_its_own_true_derivative():
    x = SMALL[0].input(torch.float64).requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x: dt.gram(x, alpha=3, gradient="inverse"), x, fast_mode=True)


def test_the_second_derivative_of_tv_holds_on_a_flat_picture():
    hessian = torch.autograd.functional.hessian(lambda x: dt.tv_loss(x.view(2, 2)), torch.zeros(4))
    assert hessian.tolist() == [[4, -2, -2, 0], [-2, 2, 0, 0], [-2, 0, 2, 0], [0, 0, 0, 0]]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("operation", "arguments"),
    [
        (lrn.operation, (1, 2, 0.2, 0.75, 1.0, False)),
        (gram.operation, (2, 0.5, 0.5)),
        (tv_loss.operation, (2.0, True, "none")),
        (rescale.rescale, (False, True, "stdev", 1e-9, 0, [0.0], [1.0, 2.0, 3.0], [0.0], False, [1], torch.float32)),
        (series.running_sum, (False, [], torch.float32)),
        (series.returns, (True, [0], torch.float32)),
        (norms.norm, (0, 1e-5, torch.float32)),
        (norms.affine_norm, (3, 1e-5, torch.float32)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_operators_pass_opcheck(operation, arguments, layout):
    inputs = [SMALL[-1].input(layout=layout), torch.rand(3), torch.rand(3)][: len(operation.tensors)]
    dy = torch.ones_like(operation.operator(*inputs, *arguments, "numba"))
    torch.library.opcheck(operation.backward_operator, (*inputs, dy, *arguments, "numba"))
    torch.library.opcheck(operation.operator, (*(x.requires_grad_() for x in inputs), *arguments, "numba"))


@each_layer
def test_function_transforms(layer):
    x = layer.input(torch.float64)
    jacobian, tangent = torch.autograd.functional.jacobian(layer, x), x.cos()
    batch = torch.stack([x, x * 2, x + 1])
    assert_close(torch.func.vmap(layer)(batch), torch.stack([layer(entry) for entry in batch]))
    weights = layer(x).cos()
    expected = torch.tensordot(weights, jacobian, weights.ndim)
    assert_close(torch.func.grad(lambda x: (layer(x) * weights).sum())(x), expected)
    assert_close(torch.func.jvp(layer, (x,), (tangent,))[1], torch.tensordot(jacobian, tangent, 4))
    with forward_ad.dual_level():
        dual = layer(forward_ad.make_dual(x, tangent))
        assert_close(forward_ad.unpack_dual(dual).tangent, torch.tensordot(jacobian, tangent, 4))


@pytest.mark.parametrize("backend", ["numba", "reference"])
@each_layer
def test_autocast_and_inference_mode_change_nothing(layer, backend):
    x = layer.input()
    with dt.use_backend(backend):
        expected = layer(x)
        with torch.autocast("cpu", torch.bfloat16):
            assert torch.equal(layer(x), expected)
        with torch.inference_mode():
            assert torch.equal(layer(x.clone()), expected)


@pytest.mark.parametrize(("layout", "dynamic"), [("contiguous", False), ("channels_last", True)])
def test_compiles_to_one_graph(layout, dynamic):
    torch.compiler.reset()
    model, x = Everything(), SMALL[-1].input(layout=layout)
    compiled = torch.compile(model, fullgraph=True, dynamic=dynamic)
    for data in [x, arrange(torch.cat([x, x.flip(3)], 2), layout)][: 1 + dynamic]:
        torch.testing.assert_close(results_and_gradient(compiled, data), results_and_gradient(model, data))


def test_a_compiled_function_follows_use_backend():
    graphs = []
    compiled = torch.compile(dt.lrn, fullgraph=True, backend=lambda graph, _: graphs.append(graph.code) or graph)
    compiled(SMALL[0].input())
    with dt.use_backend("reference"):
        compiled(SMALL[0].input())
    assert ["demitasse" in code for code in graphs] == [True, False]


def test_labels_and_transforms_compile():
    def function(x):
        y, label = dt.data_normalize(
            x, ["center"], label=x[:, 0, 0, 0], across_data_and_label=True, label_data_channel=1
        )
        return y, label, torch.func.grad(lambda x: dt.lrn(x).sin().sum())(x)

    x = SMALL[0].input()
    torch.testing.assert_close(torch.compile(function, fullgraph=True, backend="aot_eager")(x), function(x))


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_has_free_sizes_and_needs_only_pytorch(strict):
    model, file, free = Everything(), io.BytesIO(), torch.export.Dim.DYNAMIC
    program = torch.export.export(
        model, (SMALL[-1].input(),), dynamic_shapes=({0: free, 2: free, 3: free},), strict=strict
    )
    assert not any("demitasse" in str(node.target) for node in program.graph.nodes)
    torch.export.save(program, file)
    other = case("data_normalize", 5, 3, 7, 6).input()
    torch.testing.assert_close(torch.export.load(io.BytesIO(file.getvalue())).module()(other), model(other))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit")
@pytest.mark.parametrize("tracer", [pytest.param("jit", marks=torchscript), "fx"])
def test_traces_hold_the_computation_and_not_its_result(tracer):
    model, x = Everything(), SMALL[-1].input()
    traced = torch.jit.trace(model, x, strict=False) if tracer == "jit" else torch.fx.symbolic_trace(model)
    torch.testing.assert_close(list(traced(x.flip(0))), model(x.flip(0)))


@each_layer
def test_modules_compute_their_functions_after_pickling_and_copying(layer):
    module, x = module_of(layer), layer.input()
    rebuilt = eval(repr(module), vars(dt.nn))
    rebuilt.load_state_dict(module.state_dict())
    for same in (module, pickle.loads(pickle.dumps(module)), copy.deepcopy(module), rebuilt):
        assert torch.equal(same(x), layer(x))


@each_layer
def test_meta_tensors_give_shapes(layer):
    assert layer(layer.input().to("meta")).shape == layer(layer.input()).shape


@each_layer
def test_a_default_device_does_not_move_results(layer):
    x = layer.input()
    with torch.device("meta"):
        y = layer(x)
    assert torch.equal(y, layer(x))


def test_lazily_negated_and_zero_tensors_are_read_by_value():
    x = SMALL[0].input().requires_grad_()
    assert torch.equal(dt.lrn(x._neg_view()), dt.lrn(-x))
    assert not torch.autograd.grad(dt.lrn(x).sgn().sum(), x)[0].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("side", [5, 300])
def test_a_result_can_be_changed_in_place(side, dtype):
    x = case("lrn", 2, 3, side, side).input(dtype).requires_grad_()
    expected = torch.autograd.grad(dt.lrn(x).relu().sum(), x)[0]
    assert torch.equal(torch.autograd.grad(dt.lrn(x).relu_().sum(), x)[0], expected)


def test_changing_a_saved_input_is_an_error():
    x = SMALL[0].input().requires_grad_() * 1
    y = dt.lrn(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("arguments", [(5,), (2, 0.5, 0.6, 2.0), (4, 1.0), (11, 1.0, 0.75, 0.0)])
@pytest.mark.parametrize("shape", [(2, 7, 5), (2, 7, 3, 4), (1, 7, 2, 3, 4), (0, 7, 3, 4)])
def test_local_response_norm_is_pytorchs(shape, arguments):
    x = case("lrn", *shape).input(torch.float64)
    ours, theirs = dt.nn.LocalResponseNorm(*arguments), torch.nn.LocalResponseNorm(*arguments)
    torch.testing.assert_close(*(results_and_gradient(lambda x, m=m: [m(x)], x) for m in (ours, theirs)))


def test_accelerate_keeps_results_and_hooks_and_leaves_subclasses():
    class Other(torch.nn.LocalResponseNorm):
        pass

    inner, seen, x = torch.nn.LocalResponseNorm(2, 1.0), [], SMALL[0].input()
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), torch.nn.Sequential(inner), Other(3))
    expected = model(x)
    inner.register_forward_hook(lambda module, *_: seen.append(type(module)))
    assert dt.accelerate(model) is model
    torch.testing.assert_close(model(x), expected)
    assert seen == [dt.nn.LocalResponseNorm] and type(model[2]) is Other
