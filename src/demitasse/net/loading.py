"""From a model's files to a `Net`."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, get_args

import torch

from demitasse._support.errors import InputError
from demitasse.backends import forks
from demitasse.net import limits
from demitasse.net.formats import definition, sources, weights
from demitasse.net.formats.definition import Definition
from demitasse.net.formats.sources import Source
from demitasse.net.formats.weights import Stored
from demitasse.net.graph import Kinds
from demitasse.net.module import Net, listed
from demitasse.ops import arguments as check

Precision = Literal["float32", "int16"]


def missing_weights(names: Sequence[str], source: str) -> str:
    return f"{source} has no weights for the {'layers' if len(names) > 1 else 'layer'} {listed(names)}"


@contextmanager
def _reading(net: Definition) -> Iterator[None]:
    try:
        with torch.inference_mode(False), torch.device("cpu"):
            yield
    except InputError as error:
        raise InputError(f"{net.source}: {error}") from error.__cause__


def assemble(net: Definition, stored: Sequence[Stored], source: str, kinds: Kinds | None = None) -> Net:
    """The net, with nothing filled or checked against the inputs' shapes yet."""
    forks.guard()
    with _reading(net):
        return Net(net, stored, source, kinds or {})


def build(net: Definition, caffemodel: Source | None) -> tuple[Net, str]:
    """The net, with its weights filled if the prototxt has the inputs' shapes; and a complaint of missing ones."""
    source = "" if caffemodel is None else sources.describe(caffemodel, "weights")
    module = assemble(net, [] if caffemodel is None else weights.read(caffemodel), source)
    lacking = module.lacking_weights() if source else []
    with _reading(net):
        for name, shape in module.inputs.items():
            limits.check_blob(f"the input {name!r}", shape or ())
        if None not in module.inputs.values():
            module.shapes()
    return module, missing_weights(lacking, source) if lacking else ""


def load(
    prototxt: Source,
    caffemodel: Source | None = None,
    phase: Literal["train", "test"] = "test",
    stages: Sequence[str] = (),
    level: int = 0,
    strict: bool = True,
    precision: Precision = "float32",
) -> Net:
    """A Caffe model as a `torch.nn.Module`. The files are paths, or their contents as bytes.

    `phase`, `stages` and `level` choose among the layers, and `phase` sets the module's mode. Without `caffemodel` the
    weights come from the fillers; with it, a layer that it lacks is an error, or with `strict=False` a warning.
    `precision="int16"` rounds the factors in the convolutions' products to 16 bits, where the net runs fused on a CPU.

    >>> net = dt.load(b'input: "x" layer { name: "twice" type: "Power" bottom: "x" top: "y" power_param { scale: 2 } }')
    >>> net(torch.tensor([1.0, 2.0]))
    {'y': tensor([2., 4.])}
    """
    check.one_of("precision", precision, get_args(Precision))
    net, complaint = build(definition.read(prototxt, phase, stages, check.integer("level", level)), caffemodel)
    net.executor.use_int16(precision == "int16")
    if complaint and not any(node.layer.stored_shapes for node in net.graph.nodes):
        raise InputError(f"{complaint}, nor for any other: it is another net's file")
    if complaint and strict:
        raise InputError(f"{complaint}; strict=False keeps the fillers' values there")
    if complaint:
        warnings.warn(f"{complaint}, so the fillers' values stay", stacklevel=2)
    return net
