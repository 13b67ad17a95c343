"""The table's rows for the private operations, whose kernels are for float32 on a CPU."""

import gc
from contextlib import contextmanager
from unittest import mock

import pytest
import torch

from demitasse.backends.plan import Plan
from demitasse.backends.program import Program
from demitasse.backends.spec import Spec, is_channels_last
from demitasse.net.layers.base import as_tuple
from demitasse.ops.operation import Operation
from tests.cases import LAYOUTS, PRIVATE, TESTED
from tests.oracle import assert_close, fenced_outputs

each_case = pytest.mark.parametrize("case", PRIVATE, ids=str)
ONLY_AT_ONCE = "detection", "roi_pooling", "outliers", "squared_distance", "boxes", "moments"


@contextmanager
def on_kernels():
    with (
        mock.patch.object(Operation, "by_reference", side_effect=AssertionError("the reference ran")),
        fenced_outputs(),
    ):
        yield


def has_backward_kernel(case):
    plain = {"outputs", "pad", "activation", "pool"}.issuperset(case.arguments)
    is_winograd = case.layer == "convolution" and plain and case.arguments.get("activation") in (None, "relu")
    return is_winograd or case.layer in ("squared_distance", "boxes")


def gradient(case, x):
    ys = as_tuple(case(x := x.detach().requires_grad_()))
    dys = [torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y) for y in ys]
    return torch.autograd.grad(ys, x, dys)[0]


@each_case
def test_the_kernel_matches_the_float64_reference_with_any_number_of_threads(case, threads):
    expected = as_tuple(case(case.input(torch.float64)))
    for layout in LAYOUTS:
        results = []
        for count in (1, 2, 7):
            threads(count)
            with on_kernels():
                results.append(as_tuple(case(case.input(layout=layout))))
        for got, wanted in zip(results[0], expected, strict=True):
            assert_close(got, wanted)
        torch.testing.assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


@pytest.mark.parametrize("case", [case for case in PRIVATE if case.layer not in ("detection", "outliers")], ids=str)
def test_the_gradient_matches_the_float64_reference(case):
    expected = gradient(case, case.input(torch.float64))
    for layout in LAYOUTS:
        with on_kernels() if has_backward_kernel(case) else fenced_outputs():
            assert_close(gradient(case, case.input(layout=layout)), expected)


@pytest.mark.parametrize("case", [case for case in PRIVATE + TESTED[:3] if case.layer not in ONLY_AT_ONCE], ids=str)
def test_the_plan_gives_the_same_in_a_program_that_alone_holds_its_weights(case):
    from demitasse.backends.numba.copies.arrangement import copied
    from demitasse.ops.layers import lrn

    expected = as_tuple(case(case.input(torch.float64)))
    for layout in LAYOUTS[:2]:
        x = case.input(layout=layout)
        plan = Plan("numba", x.device, [Spec(tuple(x.shape), x.dtype, is_channels_last(x))], is_program=True)
        if case.layer == "lrn":
            defaults = {"size": 5, "alpha": 1.0, "beta": 0.75, "k": 1.0, "region": "across_channels"}
            outputs = lrn.operation.run(plan.inputs(), lrn.lower(**defaults | case.arguments))
        else:
            outputs = case(*plan.inputs())
        program = Program(plan, [copied(plan, y) for y in as_tuple(outputs)])
        del plan, outputs
        litter = [torch.full((n,), torch.nan) for n in (16, 100, 1000, 10_000) * 20]  # Takes any memory that was freed.
        for got, wanted in zip(program.run([x])[0], expected, strict=True):
            assert_close(got, wanted)
        del litter


def test_every_operation_has_rows_in_the_table():
    operations = {found.name for found in gc.get_objects() if issubclass(type(found), Operation)}
    reached, run = set(), Operation.run

    def spy(operation, *arguments):
        reached.add(operation.name)
        return run(operation, *arguments)

    with mock.patch.object(Operation, "run", spy):
        for case in TESTED + PRIVATE:
            case(case.input().to("cpu", torch.float32))
    assert "convolution" in reached and reached >= {name for name in operations if not name.startswith("test_")}
