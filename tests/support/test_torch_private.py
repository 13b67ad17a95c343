"""Each of PyTorch's private names that we use means what we take it to. A failure names the one that moved."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.nn.modules import module as modules
from torch.utils.flop_counter import FlopCounterMode

from demitasse._support import torch_private as private
from tests.processes import torchscript


def seen_under(transform, question):
    answers = []
    transform(lambda x: (answers.append(bool(question())), x.sum())[1])(torch.ones(2))
    return answers[0]


def test_is_eager_and_is_transformed():
    assert private.is_eager() and not private.is_transformed() and not private.is_in_torch_func()
    assert seen_under(torch.func.grad, private.is_in_torch_func) and not seen_under(torch.func.vmap, private.is_eager)
    with forward_ad.dual_level():
        assert private.is_transformed() and not private.is_eager()
    with FlopCounterMode(display=False):
        assert not private.is_eager()


@torchscript
def test_is_jit_tracing():
    assert not private.is_jit_tracing()
    assert seen_under(lambda function: lambda x: torch.jit.trace(function, x), private.is_jit_tracing)


def test_is_exporting_tells_an_export_from_a_compilation():
    class Model(torch.nn.Module):
        def forward(self, x):
            return x + private.is_exporting()

    x = torch.zeros(1)
    assert torch.export.export(Model(), (x,)).module()(x) == 1
    assert torch.compile(Model(), backend="eager", fullgraph=True)(x) == Model()(x) == 0


def test_with_autograd_records_inside_an_operator():
    @torch.library.custom_op("tests::slope_of_square", mutates_args=())
    def slope_of_square(x: torch.Tensor) -> torch.Tensor:
        with private.with_autograd():
            x = x.detach().requires_grad_()
            return torch.autograd.grad(x.square().sum(), x)[0]

    assert slope_of_square(torch.tensor([3.0])) == 6


def test_is_plain_and_has_storage():
    x = torch.ones(2)
    assert private.is_plain(x) and private.has_storage(x)
    assert not private.is_plain(x._neg_view()) and not private.is_plain(torch._efficientzerotensor(2))
    torch.func.vmap(lambda row: pytest.fail("a batched tensor has storage") if private.has_storage(row) else row)(x)


def test_forms_and_strides_are_of_plain_tensors_only():
    x = torch.ones(2, 3, requires_grad=True).T
    assert private.forms_of([x, None]) == (((3, 2), (1, 3), torch.float32, None, True), None)
    assert private.strides_of([x], [None, x]) == ((1, 3), None, (1, 3))
    for other in (x._neg_view(), torch._efficientzerotensor(2)):
        assert private.forms_of([x, other]) is None and private.strides_of([x], [other]) is None


def test_constant_when_compiled():
    compiling = private.constant_when_compiled(lambda: torch.compiler.is_dynamo_compiling())
    assert torch.compile(lambda x: x + compiling(), backend="eager", fullgraph=True)(torch.zeros(1)) == 0


def test_never_compiled():
    compiling = private.never_compiled(torch.compiler.is_compiling)
    assert torch.compile(lambda x: x + compiling(), backend="eager")(torch.zeros(1)) == 0


def test_direct_apply():
    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, dy: 2 * dy)

    x = torch.ones((), requires_grad=True)
    assert torch.autograd.grad(private.direct_apply(Twice)(x), x)[0] == 2


def test_has_cpu_products():
    assert {type(private.has_cpu_products(dtype)) for dtype in (torch.bfloat16, torch.float16)} == {bool}


def test_tensor_tables_are_the_modules_own():
    norm = torch.nn.BatchNorm1d(2)
    parameters, buffers = private.tensor_tables(norm)
    norm.weight = torch.nn.Parameter(torch.zeros(2))
    assert parameters["weight"] is norm.weight and buffers["running_mean"] is norm.running_mean


def test_submodules_are_the_modules_own():
    children = private.submodules(layers := torch.nn.ModuleDict())
    layers["a"] = torch.nn.ReLU()
    assert children == {"a": layers["a"]}


@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"])
def test_has_hooks(kind):
    layers = [torch.nn.ReLU(), torch.nn.ReLU()]
    for register in getattr(layers[1], f"register_{kind}"), getattr(modules, f"register_module_{kind}"):
        assert not private.has_hooks(layers)
        with register(print):
            assert private.has_hooks(layers)
