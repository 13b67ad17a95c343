"""Calls of a net that fail unless a fused program runs. Every test in this folder makes one."""

from contextlib import contextmanager
from unittest import mock

import torch

import demitasse as dt
from demitasse.backends.program import Program
from tests.caffe_files import agree


@contextmanager
def watching_programs():
    """Gives a list that grows by one with each run of a program."""
    runs, run = [], Program.run

    def spy(program, inputs):
        runs.append(len(inputs))
        return run(program, inputs)

    with mock.patch.object(Program, "run", spy):
        yield runs


@contextmanager
def running_programs():
    with watching_programs() as runs:
        yield runs
    assert runs, "no fused program ran"


def fused(net, *inputs, **named):
    with running_programs():
        return net(*inputs, **named)


def plainly(net, *inputs, **named):
    with dt.use_backend("reference"):
        return net(*inputs, **named)


def check(net, x, outputs=None):
    got, expected = fused(net, x, outputs=outputs), plainly(net, x, outputs=outputs)
    for name, y in expected.items():
        agree(got[name], y.numpy(), name)
        assert got[name].is_contiguous()
    return got


def randomised(prototxt):
    torch.manual_seed(0)
    net = dt.load(prototxt).requires_grad_(False)
    for name, x in net.state_dict().items():
        x.uniform_(0.5, 2) if name.endswith(("variance", "factor")) else x.normal_(0, max(x[0].numel(), 4) ** -0.5)
    return net


def fused_layers(net, x):
    """For each layer that a program stands for, the types that were fused into it. A plain layer is its type alone."""
    found = []

    def note(node, bottoms):
        if hasattr(node.layer, "nodes"):
            found.extend([layer.layer_type for layer in inner.layer.layers] for inner in node.layer.nodes)
        else:
            found.append(node.layer.layer_type)
        return node.layer(*bottoms)

    with running_programs():
        net.executor.run({0: x}, [net.graph.blobs[name] for name in net.outputs], note)
    return found
