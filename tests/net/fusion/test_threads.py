"""One net, called from several threads and with other channels than at first."""

import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import demitasse as dt
from tests.caffe_files import agree, convolution, text
from tests.net.fusion.programs import fused, plainly, running_programs


@pytest.fixture
def quick_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.mark.usefixtures("quick_switches")
def test_2000_calls_from_six_threads_on_fresh_nets_and_new_sizes():
    """Every second net has no shapes in its prototxt, so the threads also race to fill its weights."""
    layers = [
        *(convolution("x > a", 48), "ReLU a > a", convolution("a > b", 96, 1), convolution("a > c", 48, 3, "group: 2")),
        *("Concat b c > d", "TanH d > d", convolution("d > out", 32)),
    ]
    sizes, start, calls = random.Random(0), threading.Barrier(6), 0
    with ThreadPoolExecutor(6) as threads:
        for number in range(84):
            prototxt = text(*layers, shapes=[(1, 32, 9, 9)] if number % 2 else [])
            net = dt.load(prototxt if number % 2 else b'input: "x"' + prototxt).requires_grad_(False)
            shared = [torch.randn(1, 32, sizes.randint(12, 24), sizes.randint(12, 24)) for _ in range(3)]
            inputs = [[*shared, torch.randn(1, 32, 8 + thread, sizes.randint(8, 24))] for thread in range(6)]

            def work(own, net=net):
                start.wait()
                return [net(x)["out"] for x in own]

            with running_programs() as runs:
                found = list(threads.map(work, inputs))
            assert len(runs) == 2 * 24
            for own, results in zip(inputs, found, strict=True):
                for x, y in zip(own, results, strict=True):
                    assert torch.equal(y, net(x)["out"])
                    calls += 1
            agree(y, plainly(net, x)["out"].numpy())
    assert calls >= 2000


def test_a_net_without_weights_takes_other_channels_under_a_concat():
    net = dt.load(text("Pooling x > p | pooling_param { kernel_size: 2 }", "ReLU p > r", "Concat r p > c"))
    for channels in (16, 32, 8, 3):
        x = torch.randn(1, channels, 6, 6)
        pooled = nn.functional.max_pool2d(x, 2, 1)
        assert torch.equal(fused(net, x)["c"], torch.cat([pooled.relu(), pooled], 1))
