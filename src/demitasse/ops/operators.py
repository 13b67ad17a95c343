"""Operations that are also PyTorch operators, so that `torch.compile` and tensor subclasses reach their kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from demitasse._support.errors import InputError
from demitasse._support.torch_private import is_exporting, is_in_torch_func, is_jit_tracing, is_transformed
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.spec import Spec, dense, working_type
from demitasse.ops.operation import (
    Arguments,
    Call,
    Gradients,
    Inputs,
    Operation,
    differentiate_reference,
    needs_reference,
    one_or_all,
    prepare,
)

_library = torch.library.Library("demitasse", "FRAGMENT")


def define_operator(name: str, schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """What `torch.compile` calls as it is. `fake` gives results of the right shapes."""
    _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"demitasse::{name}", fake, lib=_library)
    return getattr(torch.ops.demitasse, name).default


def _empty(like: Tensor, spec: Spec) -> Tensor:
    return like.new_empty_strided(spec.shape, spec.strides, dtype=spec.dtype)


class PublicOperation(Operation):
    """It has one result, and kernels in every back end for all four float types. Its reference gets the working type.

    `tensors` and `schema` declare the inputs and the arguments, as `torch.library` spells them.
    """

    backends = "numba", "triton", "opencl"
    differentiates: tuple[int, ...] = (0,)
    tensors: tuple[str, ...] = ("Tensor x",)
    schema: str

    def __init__(self) -> None:
        inputs, rest = ", ".join(self.tensors), ", ".join(filter(None, (self.schema, "str backend")))
        gradients = ", ".join(["Tensor"] * len(self.differentiates))
        self.operator = define_operator(self.name, f"({inputs}, {rest}) -> Tensor", self._forward, self._fake_forward)
        self.backward_operator = define_operator(
            f"{self.name}_backward",
            f"({inputs}, Tensor dy, {rest}) -> ({gradients})",
            self._backward,
            self._fake_backward,
        )
        torch.library.register_autograd(self.operator, self._differentiate, setup_context=self._save, lib=_library)

    def outputs(self, x: Any, *arguments: Any) -> Sequence[Spec]:
        return [Spec(x.shape, x.dtype, x.channels_last)]

    def has_kernel(self, inputs: Inputs, arguments: Arguments, needs_gradient: bool) -> bool:
        return True

    def plan_forward(
        self, plan: Plan, inputs: Inputs, arguments: Arguments, records: bool
    ) -> tuple[Sequence[Buffer], Sequence[Buffer]]:
        y = plan.new(self.outputs(*inputs, *arguments)[0])
        if 0 in inputs[0].shape:
            plan.add(Tensor.zero_, y)
        else:
            self.add_forward(plan, inputs, y, arguments)
        return [y], ()

    def plan_backward(
        self, plan: Plan, saved: Inputs, dys: Inputs, dxs: Sequence[Buffer], arguments: Arguments
    ) -> None:
        if 0 in saved[0].shape:
            for dx in dxs:
                plan.add(Tensor.zero_, dx)
        else:
            self.add_backward(plan, saved, dys[0], dxs, arguments)

    def add_forward(self, plan: Plan, inputs: Inputs, y: Buffer, arguments: Arguments) -> None:
        """Add the launches, for an input that is not empty."""
        self.kernels(plan).forward(plan, *inputs, y, *arguments)

    def add_backward(self, plan: Plan, inputs: Inputs, dy: Buffer, dxs: Sequence[Buffer], arguments: Arguments) -> None:
        self.kernels(plan).backward(plan, *inputs, dy, *dxs, *arguments)

    def _result_spec(self, inputs: Inputs, arguments: Arguments) -> Spec:
        return self.outputs(*[self.spec(x, arguments) for x in inputs], *arguments)[0]

    def by_reference(self, inputs: Inputs, arguments: Arguments) -> Tensor:
        y = self.reference(*[x.to(working_type(x.dtype)) for x in inputs], *arguments)
        if is_in_torch_func():  # Batched tensors have no layouts.
            return y.to(self.outputs(*[Spec(tuple(x.shape), x.dtype, False) for x in inputs], *arguments)[0].dtype)
        spec = self._result_spec(inputs, arguments)
        return dense(y.to(spec.dtype), spec.channels_last)

    def when_traced(self, inputs: Inputs, arguments: Arguments, backend: str) -> Tensor:
        # An exported or traced program must load where this package is not installed.
        if is_transformed() or (is_exporting() if is_compiling() else is_jit_tracing()):
            return self.by_reference(inputs, arguments)
        return self.operator(*inputs, *arguments, backend)

    def gradients_when_traced(self, call: Call, saved: Inputs, dys: Gradients) -> Gradients:
        return self._gradients(saved, dys[0], call.arguments, call.backend)

    def _gradients(self, inputs: Inputs, dy: Any, arguments: Arguments, backend: str) -> Gradients:
        if needs_reference(dy):
            return differentiate_reference(self, inputs, arguments, [dy])
        dxs = self.backward_operator(*inputs, dy, *arguments, backend)
        return [dxs] if len(self.differentiates) == 1 else dxs

    def _call(self, inputs: Inputs, others: Sequence[Any]) -> Call:
        """`others` are the arguments and the back end, as the dispatcher gives them."""
        arguments = tuple([tuple(value) if isinstance(value, list) else value for value in others[:-1]])
        forms = tuple([(x.shape, x.stride(), x.dtype, None if x.is_cpu else x.device, False) for x in inputs])
        if (call := prepare(self, arguments, others[-1], torch.get_num_threads(), forms)) is None:
            given = ", ".join(f"{tuple(x.shape)} on {x.device}" for x in inputs)
            raise InputError(f"the tensors of {self.name} must fit together, on one device: got {given}")
        return call

    def _forward(self, *given: Any) -> Tensor:
        count = len(self.tensors)
        return self._call(given[:count], given[count:]).forward(given[:count])

    def _backward(self, *given: Any) -> Any:
        count = len(self.tensors)
        return self._call(given[:count], given[count + 1 :]).backward(given[: count + 1])

    def _fake_forward(self, *given: Any) -> Tensor:
        count = len(self.tensors)
        return _empty(given[0], self._result_spec(given[:count], given[count:-1]))

    def _fake_backward(self, *given: Any) -> Any:
        arguments = given[len(self.tensors) + 1 : -1]
        return one_or_all([_empty(given[n], self.spec(given[n], arguments)) for n in self.differentiates])

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[: len(self.tensors)])
        ctx.others = tuple(inputs[len(self.tensors) :])

    def _differentiate(self, ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        dxs = self._gradients(ctx.saved_tensors, dy, ctx.others[:-1], ctx.others[-1])
        found = dict(zip(self.differentiates, dxs, strict=True))
        return tuple(found.get(n) for n in range(len(self.tensors) + len(ctx.others)))
