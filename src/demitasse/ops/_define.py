"""Makes a PyTorch operation out of a reference formula and the back ends' kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _get_tracing_state, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_exporting

from demitasse import backends
from demitasse.backends import layout, pool

_library = torch.library.Library("demitasse", "FRAGMENT")
_PLAIN = (Tensor, torch.nn.Parameter)

# The result's shape, or None for the shape and layout of the input; and its type.
Output = tuple[Sequence[int] | None, torch.dtype]


def _is_transformed() -> bool:
    """Whether `torch.func` or forward-mode AD is at work, which see through the reference but not through a kernel."""
    return _are_functorch_transforms_active() or forward_ad._current_level >= 0


def _is_plain(x: Tensor) -> bool:
    """Whether the memory of `x` holds its values and nothing watches the dispatcher, so that it can be skipped."""
    return type(x) in _PLAIN and not (_len_torch_dispatch_stack() or x.is_neg() or x._is_zerotensor())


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
        self._name, self._reference, self._output, self._reads_interleaved = name, reference, output, reads_interleaved
        self.operator = self._register(name, f"Tensor x, {schema}", self._forward, self._fake_forward)
        self.backward_operator = self._register(
            f"{name}_backward", f"Tensor x, Tensor dy, {schema}", self._backward, self._fake_backward
        )

        def differentiate(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
            return self._gradient(*ctx.saved_tensors, dy, *ctx.arguments), *[None] * len(ctx.arguments)

        def remember(ctx: Any, inputs: Sequence[Any], output: Tensor | None = None) -> None:
            ctx.save_for_backward(inputs[0])
            ctx.arguments = inputs[1:]

        def forward(ctx: Any, *inputs: Any) -> Tensor:
            remember(ctx, inputs)
            return self._forward(*inputs)

        torch.library.register_autograd(self.operator, differentiate, setup_context=remember, lib=_library)
        # The same without the dispatcher, which costs more than a small kernel.
        methods = {"forward": staticmethod(forward), "backward": staticmethod(differentiate)}
        function: Any = type(name.title().replace("_", ""), (torch.autograd.Function,), methods)
        self._record = super(torch.autograd.Function, function).apply

    @staticmethod
    def _register(name: str, schema: str, run: Callable[..., Tensor], fake: Callable[..., Tensor]) -> Any:
        def run_hashable(*inputs: Any) -> Tensor:
            return run(*(tuple(value) if isinstance(value, list) else value for value in inputs))

        tags = torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides
        _library.define(f"{name}({schema}, str backend) -> Tensor", tags=tags)
        _library.impl(name, run_hashable, "CompositeExplicitAutograd")
        torch.library.register_fake(f"demitasse::{name}", fake, lib=_library)
        return getattr(torch.ops.demitasse, name).default

    def __call__(self, x: Tensor, *arguments: Any) -> Tensor:
        backend = backends.choose(x)
        if backend == "reference" or _is_transformed():
            return self._by_reference(x, *arguments)
        if is_compiling():
            # An exported program must load where this package is not installed.
            return self._by_reference(x, *arguments) if is_exporting() else self.operator(x, *arguments, backend)
        if _get_tracing_state():
            return self._by_reference(x, *arguments)
        if not _is_plain(x):
            return self.operator(x, *arguments, backend)
        if x.requires_grad and torch.is_grad_enabled():
            return self._record(x, *arguments, backend)
        return self._forward(x, *arguments, backend)

    def _by_reference(self, x: Tensor, *arguments: Any) -> Tensor:
        shape, dtype = self._output(x, *arguments)
        y = self._reference(x.to(layout.working_type(x.dtype)), *arguments).to(dtype)
        if _are_functorch_transforms_active():  # Batched tensors have no layouts.
            return y
        return layout.dense(y, shape is None and self._is_interleaved(x, arguments))

    def _is_interleaved(self, x: Tensor, arguments: Sequence[Any]) -> bool:
        return layout.is_interleaved(x) and self._reads_interleaved(x, *arguments)

    def _forward(self, x: Tensor, *inputs: Any) -> Tensor:
        arguments = inputs[:-1]
        if not x.is_contiguous():
            x = layout.dense(x, self._is_interleaved(x, arguments))
        y = pool.empty(x, *self._output(x, *arguments))
        if not x.numel():
            return y.zero_()
        backends.kernels(inputs[-1], self._name).forward(x, y, *arguments)
        return y

    def _backward(self, x: Tensor, dy: Tensor, *inputs: Any) -> Tensor:
        arguments = inputs[:-1]
        interleaved = self._is_interleaved(x, arguments)
        x, dy = layout.dense(x, interleaved), layout.dense(dy, interleaved and self._output(x, *arguments)[0] is None)
        dx = pool.empty(x, None, x.dtype)
        if x.numel():
            backends.kernels(inputs[-1], self._name).backward(x, dy, dx, *arguments)
        return dx

    def _fake_like(self, x: Tensor, arguments: Sequence[Any], dtype: torch.dtype) -> Tensor:
        return x.new_empty_strided(x.shape, layout.strides(x.shape, self._is_interleaved(x, arguments)), dtype=dtype)

    def _fake_forward(self, x: Tensor, *inputs: Any) -> Tensor:
        shape, dtype = self._output(x, *inputs[:-1])
        return self._fake_like(x, inputs[:-1], dtype) if shape is None else x.new_empty(shape, dtype=dtype)

    def _fake_backward(self, x: Tensor, dy: Tensor, *inputs: Any) -> Tensor:
        return self._fake_like(x, inputs[:-1], x.dtype)

    def _gradient(self, x: Tensor, dy: Tensor, *inputs: Any) -> Tensor:
        # A gradient that is differentiated again, or batched (which leaves it no storage), comes from the reference.
        if torch.is_grad_enabled() or _is_transformed() or not torch._C._has_storage(dy):
            return torch.func.vjp(lambda x: self._by_reference(x, *inputs[:-1]), x)[1](dy)[0]
        if _is_plain(x) and _is_plain(dy) and not any(type(value) is list for value in inputs):
            return self._backward(x, dy, *inputs)
        return self.backward_operator(x, dy, *inputs)
