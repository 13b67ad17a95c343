"""The one kind of operation: a reference in plain PyTorch, and plans of launches that give the same sooner.

`Operation.run` takes tensors, and runs a cached plan at once, under autograd if need be. Or it takes the buffers of a
program that is being planned, and adds its launches to that.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, get_num_threads, is_grad_enabled

from demitasse import backends
from demitasse._support.errors import InputError
from demitasse._support.torch_private import direct_apply, forms_of, has_storage, is_eager, is_transformed, strides_of
from demitasse.backends import pool
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.pool import CPU
from demitasse.backends.spec import Spec, is_channels_last, is_dense

Inputs = Sequence[Any]  # Tensors, buffers or specs, which all have `shape` and `dtype`; None for one that is left out.
Arguments = tuple[Any, ...]  # Hashable.
Gradients = Sequence[Tensor | None]
Strides = tuple[tuple[int, ...] | None, ...]  # Of some tensors.

_CACHED_PLANS = 512
_META = torch.device("meta")


class Operation:
    """A subclass gives `name`, `reference` and `outputs`. By default its kernels are for float32 on a CPU, and have no
    backward; whatever the kernels do not take runs on the reference."""

    name: str  # That of its module in each back end.
    backends: tuple[str, ...] = ("numba",)
    differentiates: tuple[int, ...] = ()  # The inputs whose gradients its backward kernel gives.
    saves = slice(None)  # The inputs that its backward reads.

    def reference(self, *inputs_and_arguments: Any, **unused: Any) -> Any:
        """The definition: a tensor, or a tuple of them."""
        raise NotImplementedError

    def outputs(self, *inputs_and_arguments: Any, **unused: Any) -> Sequence[Spec]:
        """How the kernels write the results, from the inputs' shapes, types and layouts alone."""
        raise NotImplementedError

    def has_kernel(self, inputs: Inputs, arguments: Arguments, needs_gradient: bool) -> bool:
        """Kernels check nothing, so this must refuse whatever would take them out of bounds."""
        return not [x for x in inputs if x is not None and (x.dtype is not torch.float32 or 0 in x.shape)]

    def spec(self, x: Tensor, arguments: Arguments) -> Spec:
        """How the kernels read an input. One that is not so already is copied."""
        return Spec(tuple(x.shape), x.dtype, is_channels_last(x))

    def plan_forward(
        self, plan: Plan, inputs: Inputs, arguments: Arguments, records: bool
    ) -> tuple[Sequence[Buffer], Sequence[Buffer]]:
        """Add the launches. Gives the results and, if it `records`, whatever else it writes for its backward."""
        outputs = list(map(plan.new, self.outputs(*inputs, *arguments)))
        self.kernels(plan).forward(plan, *inputs, *outputs, *arguments)
        return outputs, ()

    def plan_backward(
        self, plan: Plan, saved: Inputs, dys: Inputs, dxs: Sequence[Buffer], arguments: Arguments
    ) -> None:
        """`saved` are the inputs that it `saves`, and then what the forward wrote for it."""
        self.kernels(plan).backward(plan, *saved, *dys, *dxs, *arguments)

    def kernels(self, plan: Plan) -> Any:
        return getattr(backends.kernels(plan.backend), self.name)

    def by_reference(self, inputs: Inputs, arguments: Arguments) -> Any:
        return self.reference(*inputs, *arguments)

    def when_traced(self, inputs: Inputs, arguments: Arguments, backend: str) -> Any:
        """Under `torch.compile` and the like, or for a subclass of tensor: where no kernel can be called directly."""
        return self.by_reference(inputs, arguments)

    def gradients_by_reference(self, call: "Call", saved: Inputs, dys: Gradients) -> Gradients:
        """For the inputs that it `differentiates`. One that is not saved counts as zeros: it must be linear in that."""
        like, known = next(dy for dy in dys if dy is not None), dict(zip(call.saved, saved, strict=True))
        inputs = [
            known[n] if n in known else spec and like.new_zeros(spec.shape, dtype=spec.dtype)
            for n, spec in enumerate(call.inputs)
        ]
        return differentiate_reference(self, inputs, call.arguments, dys)

    def gradients_when_traced(self, call: "Call", saved: Inputs, dys: Gradients) -> Gradients:
        return self.gradients_by_reference(call, saved, dys)

    def run(self, inputs: Inputs, arguments: Arguments = ()) -> Any:
        """The result, or a tuple of them."""
        first = inputs[0]
        if type(first) is Buffer:
            return self._join(first.plan, inputs, arguments)
        backend = backends.choose(first)
        if backend not in self.backends:
            return self.by_reference(inputs, arguments)
        if not is_eager() or (forms := forms_of(inputs)) is None:
            return self.when_traced(inputs, arguments, backend)
        call = prepare(self, arguments, backend, get_num_threads(), forms)
        if call is None:
            return self.by_reference(inputs, arguments)
        return _record(call, *inputs) if call.records else call.forward(inputs)

    def _join(self, plan: Plan, inputs: Inputs, arguments: Arguments) -> Any:
        if not self.has_kernel(inputs, arguments, False):
            shapes = ", ".join(str(tuple(x.shape)) for x in inputs if x is not None)
            raise InputError(f"{self.name} has no kernel for the shapes {shapes}")
        outputs, _ = self.plan_forward(plan, inputs, arguments, False)
        return one_or_all(outputs)


def one_or_all(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def differentiate_reference(operation: Operation, inputs: Inputs, arguments: Arguments, dys: Gradients) -> Gradients:
    """In plain PyTorch, so that the gradients can be differentiated again."""
    used = [n for n, dy in enumerate(dys) if dy is not None]
    varied = [n for n in operation.differentiates if inputs[n] is not None]

    def results(*xs: Tensor) -> tuple[Tensor, ...]:
        replaced = dict(zip(varied, xs, strict=True))
        found = operation.by_reference([replaced.get(n, x) for n, x in enumerate(inputs)], arguments)
        return tuple(found[n] for n in used) if isinstance(found, tuple) else (found,)

    return torch.func.vjp(results, *(inputs[n] for n in varied))[1](tuple(dys[n] for n in used))


def needs_reference(dy: Tensor) -> bool:
    """Whether the gradient is to be differentiated again, or is batched, which leaves `dy` no storage."""
    return is_grad_enabled() or is_transformed() or not has_storage(dy)


def _stand_in(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=_META)


def _copier(plan: Plan, x: Tensor, spec: Spec) -> Callable[[Tensor], Tensor]:
    """What makes a dense copy of such a tensor."""
    allocate = pool.allocator(spec, plan.device)
    is_transposed = x.ndim > 1 and x.mT.is_contiguous() and not spec.channels_last
    if not (is_transposed and plan.backend == "numba" and x.dtype is torch.float32):
        return lambda x: allocate(x).copy_(x.detach())
    launch = backends.kernels("numba").copying.transposed(x.shape[:-2].numel(), x.shape[-1], x.shape[-2])

    def transpose(x: Tensor) -> Tensor:
        launch(x, y := allocate(x))
        return y

    return transpose


def _dense_inputs(plan: Plan, tensors: Sequence[Tensor | None]) -> list[Any]:
    """The plan's inputs; in the place of one that has gaps or another layout, a copy."""
    inputs = plan.inputs()
    for n, x in enumerate(tensors):
        if x is not None and not is_dense(x, inputs[n].channels_last):
            inputs[n] = plan.derive(inputs[n], _copier(plan, x, inputs[n].spec))
    return inputs


class Call:
    """An operation, made ready for one kind of inputs and arguments. It holds no tensor, and never changes."""

    def __init__(
        self, operation: Operation, arguments: Arguments, plan: Plan, tensors: Sequence[Tensor | None], records: bool
    ) -> None:
        self.operation, self.arguments, self.records = operation, arguments, records
        self.backend, self.device = plan.backend, plan.device
        inputs = _dense_inputs(plan, tensors)
        outputs, notes = operation.plan_forward(plan, inputs, arguments, records)
        self.inputs = [x and x.spec for x in inputs]
        self.outputs, self._notes = [y.spec for y in outputs], [note.spec for note in notes]
        self.differentiated = [n for n in operation.differentiates if inputs[n] is not None]
        self.differentiates_all = len(self.differentiated) == len(inputs)
        self.has_one_result = len(outputs) + len(notes) == 1
        self.forward = plan.runner([*outputs, *notes], inputs)

    @functools.cached_property
    def saved(self) -> dict[int, Spec]:
        """What its backward reads, by its place among the inputs and then the forward's notes."""
        inputs = {n: self.inputs[n] for n in range(len(self.inputs))[self.operation.saves]}
        return inputs | dict(enumerate(self._notes, len(self.inputs)))

    def backward(self, tensors: Sequence[Any]) -> Any:
        """From the saved tensors and the results' gradients: the gradient, or a tuple, of what is `differentiated`."""
        return _prepare_backward(self, tuple(x if x is None else x.stride() for x in tensors))(tensors)


@functools.lru_cache(_CACHED_PLANS)
def prepare(
    operation: Operation, arguments: Arguments, backend: str, threads: int, forms: tuple[Any, ...]
) -> Call | None:
    """None, if the kernels do not take such inputs.

    The forms are those of `forms_of`.
    """
    device, records = forms[0][3], False
    tensors: list[Tensor | None] = [None] * len(forms)
    specs: list[Spec | None] = [None] * len(forms)
    for n, form in enumerate(forms):
        if form:
            shape, strides, dtype, own_device, needs_gradient = form
            if own_device != device or (needs_gradient and n not in operation.differentiates):
                return None
            tensors[n] = x = _stand_in(shape, strides, dtype)
            specs[n] = operation.spec(x, arguments)
            records |= needs_gradient
    if not operation.has_kernel(specs, arguments, records):
        return None
    return Call(operation, arguments, Plan(backend, device or CPU, specs), tensors, records)


@functools.lru_cache(_CACHED_PLANS)
def _prepare_backward(call: Call, strides: Strides) -> Callable[[Sequence[Any]], Any]:
    """By the strides of all that it reads, as a hook on saved tensors can give them back in other layouts."""
    pairs = list(zip([*call.saved.values(), *call.outputs], strides, strict=True))
    plan = Plan(call.backend, call.device, [None if own is None else spec for spec, own in pairs])
    inputs = _dense_inputs(
        plan, [None if own is None else _stand_in(spec.shape, own, spec.dtype) for spec, own in pairs]
    )
    dxs, count = [plan.new(call.inputs[n]) for n in call.differentiated], len(call.saved)
    call.operation.plan_backward(plan, inputs[:count], inputs[count:], dxs, call.arguments)
    return plan.runner(dxs, inputs)


class _Recorded(torch.autograd.Function):
    """An operation under autograd without the dispatcher, which costs more than a small kernel."""

    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Tensor | None) -> Any:
        ctx.call = call
        results = call.forward(inputs)
        if call.has_one_result:
            ctx.save_for_backward(*inputs[call.operation.saves])
            return results
        count = len(call.outputs)
        ctx.save_for_backward(*inputs[call.operation.saves], *results[count:])
        ctx.set_materialize_grads(False)
        return one_or_all(results[:count])

    @staticmethod
    def backward(ctx: Any, *dys: Tensor | None) -> tuple[Tensor | None, ...]:
        call, saved = ctx.call, ctx.saved_tensors
        if dys[0] is None and all(dy is None for dy in dys):
            return (None,) * (1 + len(call.inputs))
        if not is_grad_enabled() and is_eager() and (strides := strides_of(saved, dys)):
            dxs = _prepare_backward(call, strides)(saved + dys)
        elif any(dy is not None and needs_reference(dy) for dy in dys):
            dxs = tuple(call.operation.gradients_by_reference(call, saved, dys))
        else:
            dxs = tuple(call.operation.gradients_when_traced(call, saved, dys))
        if type(dxs) is not tuple:
            dxs = (dxs,)
        if call.differentiates_all:
            return None, *dxs  # The first is for the call.
        return None, *map(dict(zip(call.differentiated, dxs, strict=True)).get, range(len(call.inputs)))


_record = direct_apply(_Recorded)
