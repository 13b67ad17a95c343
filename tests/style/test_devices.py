"""Devices that cannot be had here, by stand-ins: `meta` raises, and `cpu:0` is made to give wrong values."""

import threading
import time
import warnings
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

import demitasse as dt
from demitasse._support import devices
from demitasse.options import StyleOptions
from demitasse.style import device, placement
from demitasse.style.features import encoder
from demitasse.style.features.backbone import Backbone
from demitasse.style.losses.objective import total_cost
from demitasse.style.tiling import memory_plan, ranks
from tests.caffe_files import files
from tests.pictures import CPU, LEFT, SHALLOW, paint

STAND_IN, CUDA = torch.device("cpu:0"), torch.device("cuda")


@pytest.fixture
def offer(monkeypatch):
    return lambda found: monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: found)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_device_that_agrees_with_the_cpu_is_taken(precision, offer, monkeypatch):
    offer(STAND_IN)
    monkeypatch.setattr(device, "EMULATED_ON_CPU", ())
    with warnings.catch_warnings(action="error", category=UserWarning):
        stylizer = placement.load_stylizer(StyleOptions(precision=precision), ranks.Ranks())
    assert (stylizer.device, stylizer.dtype) == (STAND_IN, getattr(torch, precision))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda y: y + 0.1, "its loss differed"),
        (lambda y: y * torch.nan, "nan"),
        (lambda y: y.detach() + (y - y.detach()).flip(3), "its gradient differed"),
        (
            mock.Mock(side_effect=RuntimeError("no kernel image is available\nand more")),
            r"\(no kernel image is available\)",
        ),
    ],
)
def test_a_device_that_is_wrong_or_raises_is_left_with_the_reason(spoil, words, offer, monkeypatch):
    features = Backbone.features

    def spoiled(self, *arguments):
        return {name: spoil(y) if self.device == STAND_IN else y for name, y in features(self, *arguments).items()}

    offer(STAND_IN)
    monkeypatch.setattr(Backbone, "features", spoiled)
    with pytest.warns(UserWarning, match=f"cpu:0 cannot be used .*{words}.* so this runs on the CPU"):
        options = SHALLOW | {"precision": "float32"}
        assert paint(device=None, **options).image == paint(**options).image


def test_a_device_without_values_is_left_unless_it_was_named(offer):
    offer(torch.device("meta"))
    with pytest.warns(UserWarning, match="meta cannot be used"):
        assert paint(device=None, **SHALLOW).image == paint(**SHALLOW).image
    with pytest.raises(ValueError, match="device 'meta' cannot be used"):
        paint(device="meta")


def test_a_pytorch_without_cuda_beside_a_gpu_is_pointed_out(offer, monkeypatch):
    offer(None)
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.warns(UserWarning, match="this build of PyTorch has no CUDA .* so this runs on the CPU"):
        assert devices.accelerator() is None


@pytest.mark.skipif(torch.cuda.is_available(), reason="the stand-in is a CUDA device that is not there")
def test_caffe_and_dnn_leave_a_gpu_that_runs_no_kernel(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.warns(UserWarning, match=r"cuda:0 cannot be used \(.+\), so this runs on the CPU"):
        dt.caffe.set_mode_gpu()
    assert dt.caffe.mode.device() == CPU
    dt.caffe.set_mode_cpu()
    net = dt.dnn.readNetFromCaffe(*files("format_v1"))
    with pytest.warns(UserWarning, match="cuda cannot be used"):
        net.setPreferableTarget(dt.dnn.DNN_TARGET_CUDA)


def test_float32_means_float32_whatever_was_set_and_all_is_put_back():
    backends = torch.backends
    flags = backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.conv, backends.mkldnn.matmul
    before = [each.fp32_precision for each in flags]
    backends.fp32_precision, backends.mkldnn.matmul.fp32_precision = "tf32", "bf16"
    try:
        with device.repeatable(CPU), device.repeatable(CUDA):
            with device.repeatable(CPU), device.repeatable(CUDA):
                pass
            assert [each.fp32_precision for each in flags] == ["ieee"] * 4 and backends.cudnn.deterministic
        assert [each.fp32_precision for each in flags] == ["tf32", "tf32", "tf32", "bf16"]
    finally:
        backends.fp32_precision = backends.mkldnn.matmul.fp32_precision = "none"
        backends.cudnn.conv.fp32_precision = before[0]
    assert [each.fp32_precision for each in flags[1:]] == before[1:] and not backends.cudnn.deterministic


@pytest.mark.parametrize(("processes", "gpus", "share"), [(1, 1, 1), (2, 1, 0.5), (4, 2, 0.5), (2, 2, 1)])
def test_a_gpu_is_charged_only_for_what_is_on_it_and_ranks_share_it(processes, gpus, share, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(processes))
    for name, value in {"mem_get_info": (1e9 / share, 8e9), "memory_reserved": 0, "memory_allocated": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda _, value=value: value)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    options = StyleOptions()
    budget, cost = memory_plan.budget(options, CUDA), total_cost(encoder.load(options, CPU), options)
    assert 0.8e9 < budget < 1e9
    assert memory_plan.plan_memory(budget, 512 * 341, 512 * 405, cost, options, CUDA).tile_pixels >= 512 * 341


@pytest.mark.parametrize("pooling", ["max", "average"])
def test_on_mps_no_call_meets_its_known_faults(pooling, monkeypatch):
    pooled = []

    class Faults(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            if function.__name__ in ("max_pool2d", "avg_pool2d"):
                pooled.append(arguments[0].is_contiguous())
            assert function is not F.pad or arguments[0].shape[-1] < 1000, "a long row was padded"
            return function(*arguments, **keywords or {})

    monkeypatch.setattr(torch.Tensor, "is_mps", True)
    with dt.use_backend("reference"), Faults():
        paint(mask=LEFT, pooling=pooling, **SHALLOW)
    assert len(pooled) > 10 and all(pooled)


def test_on_mps_threads_take_turns_and_gloo_gets_copies(monkeypatch):
    order = []

    def work():
        with device.repeatable(torch.device("mps")):
            order.append("in")
            time.sleep(0.02)
            order.append("out")

    for thread in [thread for thread in (threading.Thread(target=work) for _ in range(2)) if not thread.start()]:
        thread.join()
    assert order == ["in", "out"] * 2
    x = torch.ones(2)
    monkeypatch.setattr(torch.Tensor, "is_mps", property(lambda tensor: tensor is x))
    monkeypatch.setattr("torch.distributed.all_reduce", lambda sent, **_: mock.Mock(y=sent.is_mps or sent.mul_(2)))
    monkeypatch.setattr("torch.distributed.broadcast", lambda sent, _: sent.is_mps or sent.add_(1))
    ranks.Ranks(1, 2).add_up([x])
    ranks.Ranks(1, 2).follow(x)
    assert x.tolist() == [3, 3]
