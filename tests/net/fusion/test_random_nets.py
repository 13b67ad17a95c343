"""Random small nets, fused, against float64. Their second input's channels change from call to call."""

import copy
import random
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
import torch

from tests.caffe_files import agree, text
from tests.net.fusion.programs import randomised, running_programs


class Blob(NamedTuple):
    name: str
    channels: int  # Those that are fixed,
    free: int  # and how many times it has those of the second input.
    resized: str = ""  # Blobs that were resized alike have the same sides.


WEIGHTLESS = [
    "ReLU | ",
    "ReLU | relu_param { negative_slope: 0.2 }",
    "ReLU6 | ",
    "TanH | ",
    "Dropout | ",
    "Softmax | ",
    "LRN | lrn_param { local_size: 3 }",
    "Pooling | pooling_param { kernel_size: 3 pad: 1 }",
    "Pooling | pooling_param { pool: AVE kernel_size: 3 pad: 1 }",
]
WEIGHTED = [
    "BatchNorm | ",
    "Scale | scale_param { bias_term: true }",
    "Bias | ",
    "PReLU | ",
    "Normalize | norm_param { across_spatial: false channel_shared: false eps: 0.01 }",
]
HALVING = [f"pooling_param {{ pool: {method} kernel_size: 2 stride: 2 }}" for method in ("MAX", "AVE")]


class RandomNet:
    def __init__(self, seed):
        self.random, self.layers = random.Random(seed), []
        self.channels = self.random.choice([3, 7, 16, 33])
        self.blobs = [Blob("x", self.channels, 0), Blob("y", 0, 1)]
        self.convolve()
        kinds = (
            [self.convolve] * 3 + [self.one_to_one] * 5 + [self.add, self.concatenate] * 2 + [self.halve, self.slice]
        )
        for _ in range(self.random.randint(4, 12)):
            self.random.choice(kinds)()

    def pick(self, fits=lambda blob: True):
        """Mostly the latest, which makes chains; else any, which makes branches."""
        fitting = list(filter(fits, self.blobs))
        return fitting[-1] if self.random.random() < 0.65 else self.random.choice(fitting)

    def append(self, kind, bottoms, top, settings=""):
        name = f"t{len(self.layers)}"
        self.layers.append(f"{kind} {' '.join(blob.name for blob in bottoms)} > {name} | {settings}")
        self.blobs.append(top._replace(name=name))

    def convolve(self):
        x, choice = self.pick(lambda blob: not blob.free), self.random.choice
        groups = choice([1, 1, *(n for n in (2, 3, x.channels) if x.channels % n == 0)])
        outputs = groups * choice([1, 1, 2] if groups > 3 else [1, 5, 9, 24, 35])
        kind, kernel, stride, dilation = choice(
            [("Convolution", 3, 1, 1)] * 4
            + [("Convolution", *window) for window in ((1, 1, 1), (5, 1, 1), (3, 2, 1), (3, 1, 2), (1, 2, 1))]
            + [("Deconvolution", 3, 1, 1), ("Deconvolution", 3 if "up" in x.resized else 4, 2, 1)]
        )
        pad = 1 if kind == "Deconvolution" else kernel // 2 * dilation
        fields = f"num_output: {outputs} group: {groups} kernel_size: {kernel} stride: {stride} pad: {pad}"
        resized = x.resized + ("" if stride == 1 else "half" if kind == "Convolution" else f"up{kernel}")
        self.append(kind, [x], Blob("", outputs, 0, resized), f"convolution_param {{ {fields} dilation: {dilation} }}")

    def one_to_one(self):
        x = self.pick()
        kind, settings = self.random.choice(WEIGHTLESS if x.free else WEIGHTLESS + WEIGHTED * 2).split(" | ")
        if x.name in "xy" or self.random.random() < 0.5:
            self.append(kind, [x], x, settings)
        else:
            self.layers.append(f"{kind} {x.name} > {x.name} | {settings}")

    def halve(self):
        x = self.pick()
        self.append("Pooling", [x], x._replace(resized=x.resized + "half"), self.random.choice(HALVING))

    def add(self):
        x = self.pick()
        self.append("Eltwise", [x, self.random.choice([blob for blob in self.blobs if blob[1:] == x[1:]])], x)

    def concatenate(self):
        x = self.pick()
        parts = [x, *self.random.choices([blob for blob in self.blobs if blob.resized == x.resized], k=2)]
        self.random.shuffle(parts)
        self.append("Concat", parts, Blob("", sum(b.channels for b in parts), sum(b.free for b in parts), x.resized))

    def slice(self):
        x, name = self.pick(lambda blob: blob.channels > 2), f"t{len(self.layers)}"
        self.layers.append(f"Slice {x.name} > {name}a {name}b | slice_param {{ slice_point: 2 }}")
        self.blobs += [Blob(f"{name}a", 2, 0, x.resized), x._replace(name=f"{name}b", channels=x.channels - 2)]

    def inputs(self):
        batch, height, width = self.random.randint(1, 3), self.random.randint(3, 22), self.random.randint(3, 22)
        generator = torch.Generator().manual_seed(self.random.getrandbits(32))
        layout = self.random.choice([torch.contiguous_format, torch.channels_last])
        return [
            torch.randn(batch, channels, height, width, generator=generator).contiguous(memory_format=layout)
            for channels in (self.channels, self.random.choice([1, 3, 8, 16, 21]))
        ]


@pytest.mark.parametrize(("threads", "seeds"), [(1, range(120)), (4, range(120, 180))], ids=["one thread", "four"])
def test_a_random_net_agrees_with_float64(threads, seeds):
    with ThreadPoolExecutor(threads) as pool:
        for seed in seeds:
            made = RandomNet(seed)
            net = randomised(text(*made.layers, shapes=[(1, made.channels, 9, 9), (1, 8, 9, 9)]))
            exact, calls = copy.deepcopy(net).double(), [made.inputs() for _ in range(2 + 2 * threads)]
            names = [*net.outputs, made.random.choice(made.blobs).name]
            with running_programs() as runs:
                results = list(pool.map(lambda inputs, net=net, names=names: net(*inputs, outputs=names), calls))
            assert len(runs) >= len(calls)
            for inputs, got in zip(calls, results, strict=True):
                for name, expected in exact(*inputs, outputs=names).items():
                    agree(got[name], expected.numpy(), f"seed {seed}, blob {name}")


def test_a_random_net_has_float64s_gradient():
    """A kink that rounding turns the other way changes a few values by much, so the measure is the mean."""
    for seed in range(200, 260):
        made = RandomNet(seed)
        net = randomised(text(*made.layers, shapes=[(1, made.channels, 9, 9), (1, 8, 9, 9)]))
        (x, y), gradients = made.inputs(), []
        with running_programs():
            net(x, y)
        for own, leaf in (net, x.clone()), (copy.deepcopy(net).double(), x.double()):
            loss = sum(top.sin().sum() for top in own(leaf.requires_grad_(), y).values())
            gradients.append(torch.autograd.grad(loss, leaf)[0])
        assert (gradients[0] - gradients[1]).abs().mean() <= 1e-4 * gradients[1].abs().mean() + 1e-6, seed
