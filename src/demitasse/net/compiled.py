"""A net under `torch.compile`. Where it can run fused, it is one call: the compiler makes nothing as quick."""

import secrets
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from demitasse import backends
from demitasse._support.torch_private import has_hooks, is_exporting, is_transformed, never_compiled, tensor_tables
from demitasse.ops.operators import define_operator

_modules: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def handle(module: torch.nn.Module) -> str:
    """Its name in a graph. The compiler's cache outlives the process, so no other module may ever have it."""
    _modules[name := secrets.token_hex(16)] = module
    return name


def module_of(name: str) -> Any:
    return _modules[name]


def _weights(net: Any) -> list[tuple[dict[str, Tensor], str]]:
    """Where each is kept."""
    layers = [node.layer for node in net.graph.nodes]
    return [(table, name) for layer in layers for table in tensor_tables(layer) for name in table]


@never_compiled
def _call(name: str, inputs: list[Tensor], given: list[int], keep: list[int], weights: list[Tensor]) -> list[Tensor]:
    net = module_of(name)
    # A write to a weight earlier in the graph may reach its memory only at the graph's end.
    pairs = zip(_weights(net), weights, strict=True)
    stale = [(table, key, table[key], new) for (table, key), new in pairs if table[key].data_ptr() != new.data_ptr()]
    try:
        for table, key, _, new in stale:
            table[key] = new
        with torch.no_grad():
            tops = net.executor.run(dict(zip(given, inputs, strict=True)), keep, contiguous=True)
            return [y.clone(memory_format=torch.contiguous_format) for y in tops]
    finally:
        for table, key, old, _ in stale:
            table[key] = old


def _fake(name: str, inputs: list[Tensor], given: list[int], keep: list[int], weights: list[Tensor]) -> list[Tensor]:
    net, context = module_of(name), torch.library.get_ctx()
    sizes = {value: tuple(map(int, x.shape)) for value, x in zip(given, inputs, strict=True)}
    shapes, varying = net.executor.shapes(sizes, tuple(keep)), net.graph.varying_values()
    return [
        inputs[0].new_empty([context.new_dynamic_size() if value in varying else side for side in shapes[value]])
        for value in keep
    ]


_operator = define_operator(
    "net", "(str name, Tensor[] inputs, int[] given, int[] keep, Tensor[] weights) -> Tensor[]", _call, _fake
)


def run(net: Any, given: Mapping[int, Tensor], keep: Sequence[int]) -> list[Tensor]:
    inputs, weights = list(given.values()), [table[key] for table, key in _weights(net)]
    layers = [node.layer for node in net.graph.nodes if not node.is_automatic]
    is_one_call = (
        inputs
        and not (is_exporting() or torch.is_autocast_enabled("cpu") or is_transformed())
        and all(x.is_cpu and x.dtype is torch.float32 for x in inputs)
        and backends.choose(inputs[0]) == "numba"
        and not (torch.is_grad_enabled() and any(x.requires_grad for x in inputs + weights))
        and all(layer.is_repeatable() and not layer.training for layer in layers)
        and not has_hooks(layers)
        and all(layer.blob_shapes is not None for layer in layers if layer.declared)
    )
    return (
        _operator(net.handle, inputs, list(given), list(keep), weights)
        if is_one_call
        else net.executor.run(given, keep)
    )
