"""Makes a PyTorch operation out of a reference formula and the back ends' kernels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, get_num_threads, is_grad_enabled
from torch._C import _are_functorch_transforms_active, _get_tracing_state, _has_storage, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from demitasse import backends
from demitasse.backends import layout, pool
from demitasse.backends.layout import Spec
from demitasse.memo import Memo

_library = torch.library.Library("demitasse", "FRAGMENT")
PLAIN = {Tensor, torch.nn.Parameter}

# The result's shape, or None for the shape and layout of the input; and its type.
Output = tuple[Sequence[int] | None, torch.dtype]


def is_exporting() -> bool:
    """In PyTorch 2.11, `torch.compiler.is_exporting` is true under `torch.compile` too."""
    return torch.compiler._is_exporting_flag


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode AD is at work, which see through the reference but not through a kernel."""
    return _are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_plain(x: Tensor) -> bool:
    """Whether the memory of `x` holds its values and nothing watches the dispatcher, so that it can be skipped."""
    return type(x) in PLAIN and not (_len_torch_dispatch_stack() or x.is_neg() or x._is_zerotensor())


def is_eager(x: Tensor) -> bool:
    """Whether a kernel that has no operator can be called on `x`."""
    return not (is_compiling() or is_transformed() or _get_tracing_state()) and is_plain(x)


def suits_float32_kernels(x: Tensor) -> bool:
    """Whether the private kernels, which are Numba's alone, can be called on `x`."""
    return x.is_cpu and x.dtype is torch.float32 and is_eager(x) and x.numel() > 0 and backends.choose(x) == "numba"


def operator(name: str, schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """What `torch.compile` calls as it is. `fake` gives results of the right shapes."""
    _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"demitasse::{name}", fake, lib=_library)
    return getattr(torch.ops.demitasse, name).default


def _copier(x: Tensor, spec: Spec, backend: str) -> Callable[[Tensor], Tensor]:
    """What makes a dense copy of such a tensor."""
    allocate = pool.allocator(spec, None, x.device)
    is_transposed = x.ndim > 1 and x.mT.is_contiguous() and not spec.interleaved
    if not (is_transposed and backend == "numba" and x.dtype is torch.float32):
        return lambda x: allocate(x).copy_(x)
    launch = backends.kernels(backend, "copying").transposed(x.shape[:-2].numel(), x.shape[-1], x.shape[-2])

    def transpose(x: Tensor) -> Tensor:
        launch.run(x, y := allocate(x))
        return y

    return transpose


class _Plan:
    """An operation on one back end, made ready for one kind of input, so that a call only allocates and launches."""

    def __init__(self, operation: "Operation", x: Tensor, arguments: tuple[Any, ...], backend: str) -> None:
        self.operation, self.arguments, self.backend, self.strides = operation, arguments, backend, x.stride()
        self._x, self._y = operation.specs(x, arguments)
        self._new_x = pool.allocator(self._x, self._x, x.device)
        self._new_y = pool.allocator(self._y, self._x, x.device)
        self._copy = None if layout.is_dense(x, self._x.interleaved) else _copier(x, self._x, backend)
        self._kernels = backends.kernels(backend, operation.name)
        self._forward = self._kernels.forward(self._x, self._y, *arguments) if x.numel() else lambda x, y: y.zero_()

    @functools.cached_property
    def _backward(self) -> Callable[[Tensor, Tensor, Tensor], object]:
        return self._kernels.backward(self._x, self._y, *self.arguments) if self._x.size else lambda *_: None

    def forward(self, x: Tensor) -> Tensor:
        if self._copy:
            x = self._copy(x)
        y = self._new_y(x)
        self._forward(x, y)
        return y

    def backward(self, x: Tensor, dy: Tensor) -> Tensor:
        if self._copy:
            x = self._copy(x)
        dx = self._new_x(x)
        self._backward(x, layout.dense(dy, self._y.interleaved), dx)
        return dx


_plans = Memo[_Plan](512)


class _Recorded(torch.autograd.Function):
    """An operation under autograd without the dispatcher, which costs more than a small kernel."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, plan: _Plan) -> Tensor:
        ctx.save_for_backward(x)
        ctx.plan = plan
        return plan.forward(x)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        (x,), plan = ctx.saved_tensors, ctx.plan
        # A hook on saved tensors can give them back in another layout.
        if needs_reference(dy) or not (is_plain(dy) and is_plain(x) and x.stride() == plan.strides):
            return plan.operation.gradient(x, dy, *plan.arguments, plan.backend), None
        return plan.backward(x, dy), None


def needs_reference(dy: Tensor) -> bool:
    """Whether the gradient is to be differentiated again, or is batched, which leaves `dy` no storage."""
    return is_grad_enabled() or is_transformed() or not _has_storage(dy)


# Function.apply spends microseconds on the transforms that never come here.
_record: Callable[[Tensor, _Plan], Tensor] = super(torch.autograd.Function, _Recorded).apply


class Operation:
    """`y = reference(x, *arguments)`, differentiable in `x`.

    `schema` declares the arguments. The reference gets `x` in its working type. `output(x, *arguments)` describes `y`,
    and `reads_interleaved(x, *arguments)` says whether the kernels take this `x` channels-last.
    """

    def __init__(
        self,
        name: str,
        schema: str,
        reference: Callable[..., Tensor],
        output: Callable[..., Output] = lambda x, *_: (None, x.dtype),
        reads_interleaved: Callable[..., bool] = lambda *_: True,
    ) -> None:
        self.name, self._reference, self._output, self._reads_interleaved = name, reference, output, reads_interleaved
        self.operator = self._register(name, f"Tensor x, {schema}", backward=False)
        self.backward_operator = self._register(f"{name}_backward", f"Tensor x, Tensor dy, {schema}", backward=True)

        def remember(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
            ctx.save_for_backward(inputs[0])
            ctx.inputs = inputs[1:]

        def differentiate(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
            return self.gradient(ctx.saved_tensors[0], dy, *ctx.inputs), *[None] * len(ctx.inputs)

        torch.library.register_autograd(self.operator, differentiate, setup_context=remember, lib=_library)

    def _register(self, name: str, schema: str, backward: bool) -> Any:
        def run(x: Tensor, *inputs: Any) -> Tensor:
            arguments = tuple(tuple(value) if isinstance(value, list) else value for value in inputs[backward:-1])
            plan = self._plan(x, arguments, inputs[-1])
            return plan.backward(x, inputs[0]) if backward else plan.forward(x)

        def fake(x: Tensor, *inputs: Any) -> Tensor:
            spec = self.specs(x, inputs[backward:-1])[not backward]
            return x.new_empty_strided(spec.shape, spec.strides, dtype=spec.dtype)

        return operator(name, f"({schema}, str backend) -> Tensor", run, fake)

    def specs(self, x: Tensor, arguments: Sequence[Any]) -> tuple[Spec, Spec]:
        """How the kernels see `x` and `y`."""
        interleaved = layout.is_interleaved(x) and self._reads_interleaved(x, *arguments)
        shape, dtype = self._output(x, *arguments)
        y = Spec(tuple(x.shape), dtype, interleaved) if shape is None else Spec(tuple(shape), dtype, False)
        return Spec(tuple(x.shape), x.dtype, interleaved), y

    def _plan(self, x: Tensor, arguments: tuple[Any, ...], backend: str) -> _Plan:
        key = self, x.shape, x.stride(), x.dtype, x.get_device(), arguments, backend, get_num_threads()
        return _plans.get(key) or _plans.keep(key, _Plan(self, x, arguments, backend))

    def run(self, x: Tensor, *arguments: Any) -> Tensor:
        backend = backends.choose(x)
        if backend == "reference" or is_transformed():
            return self._by_reference(x, *arguments)
        if is_compiling():
            # An exported program must load where this package is not installed.
            return self._by_reference(x, *arguments) if is_exporting() else self.operator(x, *arguments, backend)
        if _get_tracing_state():
            return self._by_reference(x, *arguments)
        if not is_plain(x):
            return self.operator(x, *arguments, backend)
        plan = self._plan(x, arguments, backend)
        return _record(x, plan) if x.requires_grad and is_grad_enabled() else plan.forward(x)

    def gradient(self, x: Tensor, dy: Tensor, *inputs: Any) -> Tensor:
        """`inputs` are the arguments and the back end."""
        if needs_reference(dy):
            return torch.func.vjp(lambda x: self._by_reference(x, *inputs[:-1]), x)[1](dy)[0]
        return self.backward_operator(x, dy, *inputs)

    def _by_reference(self, x: Tensor, *arguments: Any) -> Tensor:
        y = self._reference(x.to(layout.working_type(x.dtype)), *arguments).to(self._output(x, *arguments)[1])
        if _are_functorch_transforms_active():  # Batched tensors have no layouts.
            return y
        return layout.dense(y, self.specs(x, arguments)[1].interleaved)
