"""What every operation gets from `Operation`, shown on one with a weight that has a gradient."""

from unittest import mock

import pytest
import torch

from demitasse.ops.operation import Operation
from demitasse.ops.operators import PublicOperation


class Weigh(PublicOperation):
    """`x * weight * factor`, with PyTorch's own kernels for its launches."""

    name, tensors, schema, differentiates = "test_weigh", ("Tensor x", "Tensor weight"), "float factor", (0, 1)

    def reference(self, x, weight, factor):
        return x * weight * factor

    def kernels(self, plan):
        return self

    def forward(self, plan, x, weight, y, factor):
        plan.add(lambda x, weight, y: torch.mul(x, weight * factor, out=y), x, weight, y)

    def backward(self, plan, x, weight, dy, dx, dweight, factor):
        plan.add(lambda dy, weight, dx: torch.mul(dy, weight * factor, out=dx), dy, weight, dx)
        plan.add(lambda dy, x, out: torch.sum(dy * x * factor, 0, out=out), dy, x, dweight)


WEIGH = Weigh()


def weigh(x, weight):
    return WEIGH.run((x, weight), (3.0,))


@pytest.fixture
def inputs():
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator, dtype=torch.float64).requires_grad_() for shape in ((4, 5), (5,))]


@pytest.mark.parametrize("compiles", [False, True])
def test_both_inputs_get_their_gradients_from_the_kernels(inputs, compiles):
    x, weight = inputs
    function = torch.compile(weigh, backend="aot_eager", fullgraph=True) if compiles else weigh
    with mock.patch.object(PublicOperation, "by_reference", side_effect=AssertionError):
        dx, dweight = torch.autograd.grad(function(x.T.contiguous().T, weight).sum(), inputs)
    torch.testing.assert_close((dx, dweight), (3 * weight.expand(4, 5), 3 * x.sum(0)))


def test_second_derivatives_reach_both_inputs(inputs):
    assert torch.autograd.gradgradcheck(weigh, inputs)
    assert torch.autograd.gradcheck(lambda weight: weigh(inputs[0].detach(), weight), inputs[1])


def test_a_gradient_that_the_kernel_lacks_comes_from_the_reference():
    from demitasse.backends.descriptions import Convolution, Filters, Window
    from demitasse.ops.nets.convolution import convolve

    x, weight = torch.ones(1, 1, 4, 4), torch.ones(1, 1, 3, 3, requires_grad=True)
    with mock.patch.object(Operation, "by_reference", autospec=True, side_effect=Operation.by_reference) as reference:
        convolve(x, Filters(weight, torch.zeros(1)), Convolution(Window((3, 3), (1, 1), (0, 0)))).sum().backward()
    assert reference.called and (weight.grad == 4).all()
