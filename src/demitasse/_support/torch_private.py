"""All that the package takes from PyTorch's private names. `tests/support/test_torch_private.py` checks each one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, repeat
from operator import contains, itemgetter
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _are_functorch_transforms_active, _get_tracing_state, _has_storage, _len_torch_dispatch_stack
from torch._compile import _disable_dynamo
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.nn.modules import module as _module

PLAIN_TYPES = {Tensor, torch.nn.Parameter}

has_storage: Callable[[Tensor], bool] = _has_storage
is_in_torch_func: Callable[[], bool] = _are_functorch_transforms_active
is_jit_tracing: Callable[[], object] = _get_tracing_state
never_compiled: Callable[[Any], Any] = _disable_dynamo  # `torch.compiler.disable` would import the compiler at once.

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_hook_tables = itemgetter(*_HOOKS)


def constant_when_compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, which would import the compiler at once."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@constant_when_compiled
def is_exporting() -> bool:
    """Asked outside the compiler, which in PyTorch 2.11 would answer True for `torch.compile` too."""
    return torch.compiler.is_exporting()


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode AD is at work, which see through a reference but not through a kernel."""
    return _are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_eager() -> bool:
    """Whether nothing compiles, traces, transforms or watches the dispatcher, so that a kernel can be called."""
    return not (
        is_dynamo_compiling()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _get_tracing_state()
        or _len_torch_dispatch_stack()
    )


@contextmanager
def with_autograd() -> Iterator[None]:
    """`torch.enable_grad` for the body of an operator, from which the dispatcher has shut autograd out."""
    keys, allowed = torch.DispatchKey, torch._C._SetExcludeDispatchKeyGuard
    with (
        torch.inference_mode(False),
        allowed(keys.AutogradFunctionality, False),
        allowed(keys.AutogradOther, False),
        allowed(keys.ADInplaceOrView, False),
        torch.enable_grad(),
    ):
        yield


def is_plain(x: Tensor) -> bool:
    """Whether the memory of `x` holds its values."""
    return type(x) in PLAIN_TYPES and not (x.is_neg() or x._is_zerotensor())


def forms_of(tensors: Sequence[Tensor | None]) -> tuple[Any, ...] | None:
    """Each one's shape, strides, type, device and whether it needs a gradient; or None, if one is not plain.

    The device is None for the CPU, as a device is slow to make and to hash. Each call of a layer comes through here.
    """
    forms: tuple[Any, ...] = ()
    for x in tensors:
        if x is None:
            forms += (None,)
        elif type(x) not in PLAIN_TYPES or x.is_neg() or x._is_zerotensor():
            return None
        else:
            device = None if x.is_cpu else x.device
            forms += ((x.shape, x.stride(), x.dtype, device, x.requires_grad and is_grad_enabled()),)
    return forms


def strides_of(saved: Sequence[Tensor | None], dys: Sequence[Tensor | None]) -> tuple[Any, ...] | None:
    """Of what a backward reads; or None, if a kernel cannot. What was saved was plain, unless a hook wrapped it."""
    strides: tuple[Any, ...] = ()
    for x in saved:
        if x is not None and type(x) not in PLAIN_TYPES:
            return None
        strides += (x if x is None else x.stride(),)
    for x in dys:
        if x is not None and (type(x) not in PLAIN_TYPES or x.is_neg() or x._is_zerotensor() or not _has_storage(x)):
            return None
        strides += (x if x is None else x.stride(),)
    return strides


def has_cpu_products(dtype: torch.dtype) -> bool:
    """Whether oneDNN multiplies a 16-bit type on this processor, and does not emulate it."""
    name = "_is_mkldnn_bf16_supported" if dtype == torch.bfloat16 else "_is_mkldnn_fp16_supported"
    return torch.backends.mkldnn.is_available() and getattr(torch.ops.mkldnn, name)()


def direct_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply`, without the microseconds that it spends on `torch.func`, and on finding its backward."""
    function._backward_cls.apply = function.backward  # type: ignore[attr-defined]
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def tensor_tables(module: torch.nn.Module) -> tuple[dict[str, Any], dict[str, Any]]:
    """The dicts in which a module keeps its parameters and its buffers. Reading them beats `getattr` tenfold."""
    return module._parameters, module._buffers


def submodules(module: torch.nn.Module) -> dict[str, Any]:
    """The dict in which a module keeps its children."""
    return module._modules


def has_hooks(modules: Sequence[torch.nn.Module]) -> bool:
    """Whether calling one of the modules does more than run its class's `forward`."""
    if (
        _module._global_forward_hooks
        or _module._global_forward_pre_hooks
        or _module._global_backward_hooks
        or _module._global_backward_pre_hooks
    ):
        return True
    if is_compiling():
        return any(getattr(module, name) for module in modules for name in _HOOKS) or any(
            "forward" in module.__dict__ for module in modules
        )
    attributes = list(map(vars, modules))
    return any(chain.from_iterable(map(_hook_tables, attributes))) or any(map(contains, attributes, repeat("forward")))
