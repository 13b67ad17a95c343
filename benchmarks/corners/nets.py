"""Caffe models that nothing was tuned to, and the other ways to call one."""

import itertools
import random
from pathlib import Path

import cv2
import numpy as np
import torch

import demitasse as dt
from benchmarks.nets.models import photograph, random_weights, through_dnn
from benchmarks.timing import agrees, race, threads
from demitasse import caffe, dnn
from tests.caffe_files import TRAINED, files, text

NETS = [
    *((f"mtcnn_det{stage}", batch, None, 2) for stage in (2, 3, 4) for batch in (1, 32)),
    ("mtcnn_det1", 1, (17, 23), 2),
    ("cifar10_full", 1, None, 2),
    ("cifar10_full", 32, None, 2),
    ("caffenet", 3, None, 2),
    ("nin", 1, None, 2),
    ("vgg19_v1_format", 1, None, 2),
    ("fcn8s", 1, (181, 213), 2),
    ("googlenet", 1, None, 1),
    ("squeezenet_v1_1", 32, (131, 167), 2),
    ("ultraface_rfb320", 1, None, 1),
    ("retinaface", 1, (704, 1088), 2),
    ("yufacedetectnet_v1", 1, (75, 101), 2),
    ("wechat_sr", 1, (61, 83), 2),
    ("wechat_sr", 1, (301, 403), 2),
]


def _convolution(wiring, outputs, kernel=3, more="", kind="Convolution"):
    settings = f'num_output: {outputs} kernel_size: {kernel} {more} weight_filler {{ type: "msra" }}'
    return f"{kind} {wiring} | convolution_param {{ {settings} }}"


# What stands between two convolutions of 48 channels, from `a` to `b`.
BETWEEN = {
    "ELU": ["ELU a > b"],
    "Sigmoid and a product": ["Sigmoid a > s", "Eltwise a s > b | eltwise_param { operation: PROD }"],
    "ShuffleChannel": ["ShuffleChannel a > b | shuffle_channel_param { group: 3 }"],
    "Slice and Concat": ["Slice a > l r", "Concat r l > b"],
    "Normalize": ["Normalize a > b | norm_param { across_spatial: false channel_shared: false }"],
    "Softmax": ["Softmax a > b"],
    "Interp": ["Interp a > b | interp_param { height: 121 width: 161 }"],
    "Deconvolution": [_convolution("a > b", 48, 4, "stride: 2 pad: 1", "Deconvolution")],
    "Deconvolution by channel": [_convolution("a > b", 48, 4, "stride: 2 pad: 1 group: 48", "Deconvolution")],
    "a dilated convolution": [_convolution("a > b", 48, 3, "dilation: 6 pad: 6")],
    "a convolution in 12 groups": [_convolution("a > b", 48, 3, "group: 12 pad: 1")],
}


def _paths(name, folder):
    return files(name) if name in TRAINED else random_weights(name, folder)


def _title(name, x, count):
    return f"{name} {'×'.join(map(str, x.shape))}" + (", one thread" if count == 1 else "")


def _beside_opencv(title, ours, theirs):
    times = race({"ours": ours, "OpenCV": theirs}, always=["ours", "OpenCV"])
    return title, times["ours"], "OpenCV", times["OpenCV"]


def _net_beside_opencv(title, paths, x):
    ours, theirs = (through_dnn(library.readNetFromCaffe(*paths), x) for library in (dnn, cv2.dnn))
    if (expected := theirs()[0]).shape[-1] != 7:
        assert agrees(torch.from_numpy(ours()[0]), torch.from_numpy(expected)) or not expected.any(), title
    return _beside_opencv(title, ours, theirs)


def _saved(folder, layers, inputs):
    paths = [str(folder / name) for name in ("own.prototxt", "own.caffemodel")]
    prototxt = text(*layers, shapes=[x.shape for x in inputs])
    Path(paths[0]).write_bytes(prototxt.replace(b"'", b'"'))
    dt.load(prototxt).save(paths[1])
    return paths


def _made_up_nets(folder):
    generator = np.random.default_rng(0)
    x = generator.random((1, 16, 61, 81), np.float32)
    for title, layers in BETWEEN.items():
        paths = _saved(folder, [_convolution("x > a", 48, 1), *layers, _convolution("b > y", 16, 1)], [x])
        yield _net_beside_opencv(f"{title} between convolutions", paths, x)
    x, corners = generator.random((1, 512, 38, 50), np.float32), generator.integers(0, 400, (300, 2))
    regions = np.c_[np.zeros(300), corners, corners + generator.integers(30, 200, (300, 2))].astype(np.float32)
    layer = "ROIPooling x y > a | roi_pooling_param { pooled_h: 7 pooled_w: 7 spatial_scale: 0.0625 }"
    nets = [library.readNetFromCaffe(*_saved(folder, [layer], [x, regions])) for library in (dnn, cv2.dnn)]
    calls = (lambda net=net: (net.setInput(x, "x"), net.setInput(regions, "y"), net.forward()) for net in nets)
    yield _beside_opencv("ROIPooling of 300 regions", *calls)


def _at_new_sizes(name, shapes):
    def call(library):
        net, ones = library.readNetFromCaffe(*files(name)), np.ones(max(map(np.prod, shapes)), np.float32)
        names, turns = net.getUnconnectedOutLayersNames(), itertools.cycle(shapes)

        def run():
            for shape in itertools.islice(turns, 20):
                net.setInput(ones[: np.prod(shape)].reshape(shape))
                net.forward(names)

        return run

    return call(dnn), call(cv2.dnn)


def against_opencv(folder):
    for name, batch, sides, count in NETS:
        x = photograph(name, dt.load(*(paths := _paths(name, folder))), batch, sides)
        with threads(count):
            cv2.setNumThreads(count)
            yield _net_beside_opencv(_title(name, x, count), paths, x)
    yield from _made_up_nets(folder)
    generator = random.Random(0)
    for name, sizes, shape in (
        ("mtcnn_det1", "12 to 300 px", lambda: (1, 3, generator.randint(12, 300), generator.randint(12, 300))),
        ("mtcnn_det2", "1 to 200 crops", lambda: (generator.randint(1, 200), 3, 24, 24)),
        ("wechat_detect", "100 to 400 px", lambda: (1, 1, generator.randint(100, 400), generator.randint(100, 400))),
    ):
        yield _beside_opencv(
            f"{name}, 20 calls at new sizes, {sizes}", *_at_new_sizes(name, [shape() for _ in range(2000)])
        )
    for name in ("mtcnn_det2", "retinaface", "resnet50"):
        x = photograph(name, dt.load(*(paths := _paths(name, folder))), 1)
        calls = (
            lambda library=library, paths=paths, x=x: through_dnn(library.readNetFromCaffe(*paths), x)()
            for library in (dnn, cv2.dnn)
        )
        yield _beside_opencv(f"{name}, loading and a first call", *calls)


def _beside(title, ours, who, theirs):
    times = race({0: ours, 1: theirs}, always=[0, 1], pool=lambda _: "")
    return title, times[0], who, times[1]


def in_int16(folder):
    for name, batch, sides, count in NETS:
        x = photograph(name, dt.load(*(paths := _paths(name, folder))), batch, sides)
        rounded, exact = (dnn.readNetFromCaffe(*paths) for _ in range(2))
        rounded.setPreferableTarget(dnn.DNN_TARGET_CPU_FP16)
        with threads(count):
            yield _beside(_title(name, x, count), through_dnn(rounded, x), "float32", through_dnn(exact, x))


def _plainly(call):
    def run():
        with dt.use_backend("reference"):
            return call()

    return run


def _module_rows(name, paths, blob):
    net = dt.load(*paths)
    x = torch.from_numpy(photograph(name, net, 2))
    leaf, last = x.clone().requires_grad_(), x.contiguous(memory_format=torch.channels_last)

    def gradient():
        return net(leaf, outputs=blob)[blob].square().sum().backward()

    def frozen(net, x):
        return torch.no_grad()(lambda: net(x))

    calls = {"with gradients on": lambda: net(x), "a training step": gradient, "channels-last": frozen(net, last)}
    calls |= {"a NumPy array": frozen(net, x.numpy()), "float64": frozen(dt.load(*paths).double(), x)}
    calls |= {"every blob": torch.no_grad()(lambda: net(x, outputs=net.blobs))}
    for title, call in calls.items():
        yield _beside(f"{name}, `dt.load`, {title}", call, "its layers in plain PyTorch", _plainly(call))
    yield _beside(f"{name}, `dt.load`, bfloat16", frozen(dt.load(*paths).bfloat16(), x), "float32", frozen(net, x))
    torch.compiler.reset()
    yield _beside(
        f"{name}, `dt.load`, under `torch.compile`", frozen(torch.compile(net), x), "not compiled", frozen(net, x)
    )
    net.requires_grad_(False)
    yield _beside(
        f"{name}, `dt.load`, frozen, the input's gradient", gradient, "its layers in plain PyTorch", _plainly(gradient)
    )

    def pycaffe(prepare):
        own = caffe.Net(*paths, caffe.TEST)
        prepare(own)
        return own, lambda: own.forward(**{own.inputs[0]: x.numpy()})

    _, touched = pycaffe(lambda own: [blob.data for blobs in own.params.values() for blob in blobs])
    yield _beside(f"{name}, `caffe`, after reading every weight", touched, "without", pycaffe(id)[1])
    _, listed = pycaffe(lambda own: [blob.data.shape for blob in own.blobs.values()])
    yield _beside(f"{name}, `caffe`, after listing every blob's `data.shape`", listed, "without", pycaffe(id)[1])
    own, forward = pycaffe(id)
    forward()

    def dream():
        own.forward(end=blob)
        own.blobs[blob].diff[...] = own.blobs[blob].data
        own.backward(start=blob)

    yield _beside(f"{name}, `caffe`, forward and backward", dream, "autograd in plain PyTorch", _plainly(gradient))


def against_pytorch(folder):
    for name, blob in (("mtcnn_det3", "conv4"), ("googlenet", "inception_4c/output")):
        yield from _module_rows(name, _paths(name, folder), blob)
