"""The layers of forks and of MyCaffe: against OpenCV 4 where it has them, and else against their formulas."""

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import demitasse as dt
from demitasse import dnn
from demitasse.ops.nets import detection
from tests.caffe_files import agree, small_ssd, text

RANDOM = '{ type: "gaussian" }'
DEPTHWISE = f"num_output: 6 group: 6 kernel_size: 3 weight_filler {RANDOM}"
SHAPE = (2, 6, 5, 7)
X = torch.randn(SHAPE, generator=torch.Generator().manual_seed(0)) * 4


def both_libraries(prototxt, inputs, folder):
    """Our output and OpenCV's, from the weights that we save."""
    torch.manual_seed(0)
    (folder / "net.prototxt").write_bytes(prototxt)
    dt.load(prototxt).save(folder / "net.caffemodel")
    nets = [
        module.readNetFromCaffe(str(folder / "net.prototxt"), str(folder / "net.caffemodel"))
        for module in (dnn, cv2.dnn)
    ]
    for net in nets:
        for name, x in zip("xyz", inputs, strict=False):
            net.setInput(np.array(x, np.float32), name)
    return [net.forward() for net in nets]


@pytest.mark.parametrize(
    ("layer", "others"),
    [
        ("Permute x > a | permute_param { order: [0, 3, 1, 2] }", []),
        (f"Normalize x > a | norm_param {{ across_spatial: false channel_shared: false scale_filler {RANDOM} }}", []),
        ("Normalize x > a | norm_param { across_spatial: false channel_shared: false }", []),
        (
            "PriorBox x y > a | prior_box_param { min_size: 9.5 max_size: 30 aspect_ratio: [2, 3] variance: 1 }",
            [np.ones((2, 3, 40, 50))],
        ),
        (
            "PriorBox x y > a | prior_box_param { min_size: [4, 8] step: 7 offset: 0.2 clip: false variance: 1 }",
            [np.ones((2, 3, 40, 50))],
        ),
        (
            "ROIPooling x y > a | roi_pooling_param { pooled_h: 2 pooled_w: 3 spatial_scale: 0.5 }",
            [[[1, 1, 3, 9, 8], [0, 6, 4, 30, 20]]],
        ),
        ("ReLU6 x > a", []),
        ("Swish x > a", []),
        (
            f"ConvolutionDepthwise x > a | convolution_param {{ {DEPTHWISE} }}",
            [],
        ),
        ("ShuffleChannel x > a | shuffle_channel_param { group: 2 }", []),
        ("Interp x > a | interp_param { zoom_factor: 3 }", []),
        ("Interp x > a | interp_param { height: 4 width: 11 }", []),
        ("Pooling x > a | pooling_param { kernel_size: 2 stride: 2 ceil_mode: false }", []),
        ("Dropout x > a | dropout_param { dropout_ratio: 0.5 scale_train: false }", []),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_against_opencv(layer, others, tmp_path):
    inputs = [X.numpy(), *others]
    agree(*both_libraries(text(layer, shapes=[np.shape(x) for x in inputs]), inputs, tmp_path))


@pytest.mark.parametrize(
    "settings",
    [f"keep_top_k: {n} background_label_id: {more}" for n, more in ((20, 0), (200, "0 clip: true"), (30, 2))],
)
@pytest.mark.parametrize("code", [b"CENTER_SIZE", b"CORNER"])
def test_detections_against_opencv(settings, code, tmp_path):
    x = np.random.default_rng(0).normal(size=(3, 3, 27, 35))
    ours, theirs = both_libraries(small_ssd(settings).replace(b"CENTER_SIZE", code), [x], tmp_path)
    agree(ours, theirs)
    assert set(ours[0, 0, ours[0, 0, :, 2] > 0, 0]) == {0, 1, 2}


def test_caffes_detections_are_by_image_label_and_score_with_a_row_for_none():
    torch.manual_seed(0)
    net = dt.load(small_ssd())
    rows = net(torch.randn(2, 3, 27, 35))["boxes"][0, 0].tolist()
    assert len(rows) == 40 and rows == sorted(rows, key=lambda row: (row[0], row[1], -row[2]))
    assert net(torch.zeros(2, 3, 27, 35))["boxes"].tolist() == [[[[0, *[-1] * 6], [1, *[-1] * 6]]]]


@pytest.mark.parametrize(("threshold", "eta"), [(0.3, 1), (0.8, 0.97), (0, 1)])
def test_suppression_is_opencvs(threshold, eta):
    corners, sides = torch.rand(2, 300, 2, generator=torch.Generator().manual_seed(0))
    boxes, valid = torch.cat([corners, corners + sides / 2], 1), torch.arange(300) < 280
    rectangles = torch.cat([corners, sides / 2], 1)[:280].tolist()
    expected = cv2.dnn.NMSBoxes(rectangles, list(range(280, 0, -1)), 0, threshold, eta).tolist()
    assert detection.unsuppressed(boxes, valid, threshold, eta).nonzero().flatten().tolist() == expected
    rules = detection.Rules(1, True, -1, "CORNER", False, False, 0.0, 300, float(threshold), float(eta), -1)
    rows = detection.detections(0 * boxes[None], 280.0 - torch.arange(300)[None], torch.stack([boxes, boxes]), rules)
    assert (280 - rows[:, 2]).tolist() == expected


def test_a_box_for_each_class_agrees_with_the_reference():
    prototxt = small_ssd().replace(b"share_location: true", b"share_location: false").replace(b"put: 16", b"put: 48")
    net, x = dt.load(prototxt.replace(b"CENTER_SIZE", b"CORNER_SIZE")), torch.randn(2, 3, 27, 35)
    with dt.use_backend("reference"):
        expected = net(x)["boxes"]
    torch.testing.assert_close(net(x)["boxes"], expected)


def _unpooled(x):
    return F.max_unpool2d(*F.max_pool2d(x, 2, ceil_mode=True, return_indices=True), 2, output_size=(5, 7))


@pytest.mark.parametrize(
    ("layers", "formula"),
    [
        ("Clip x > a | clip_param { min: -1 max: 2 }", lambda x: x.clamp(-1, 2)),
        ("Swish x > a | swish_param { beta: 2 }", lambda x: x / (1 + (-2 * x).exp())),
        (
            "Pooling x > a | pooling_param { pool: AVE kernel_size: 2 stride: 2 round_mode: FLOOR }",
            lambda x: F.avg_pool2d(x, 2),
        ),
        ("Upsample x > a | upsample_param { scale: 3 }", lambda x: x.repeat_interleave(3, 2).repeat_interleave(3, 3)),
        (
            "Pooling x > p m | pooling_param { kernel_size: 2 stride: 2 };"
            "Upsample p m > a | upsample_param { pad_out_h: true upsample_w: 7 }",
            _unpooled,
        ),
        ("Interp x > a | interp_param { shrink_factor: 2 pad_beg: -1 pad_end: -1 }", lambda x: x[:, :, 1:-1:2, 1:-1:2]),
        (
            "DepthwiseConvolution x > a | convolution_param { kernel_size: 1 weight_filler { value: 2 } }",
            lambda x: 2 * x,
        ),
        (
            "BN x > a | bn_param { bn_mode: INFERENCE scale_filler { value: 2 } shift_filler { value: 1 } }",
            lambda x: 2 * x + 1,
        ),
        (
            "BN x > a | bn_param { scale_filler { value: 1 } }",
            lambda x: F.batch_norm(x, None, None, training=True, eps=1e-9),
        ),
        ("BN x > a | bn_param { frozen: true eps: 3 slope_filler { value: 1 } }", lambda x: x / 2),
        ("GRAM x > a | gram_param { alpha: 0.5 beta: 4 }", lambda x: 2 * x.flatten(2) @ x.flatten(2).mT),
        ("tv_loss x > a | tv_loss_param { beta: 2.5 }", lambda x: dt.tv_loss(x, 2.5)),
        ("scalar x > a | scalar_param { value: 3 operation: add }", lambda x: x + 3),
        (
            "Pooling x > p | pooling_param { global_pooling: true };Axpy p x x > a",
            lambda x: x.amax((2, 3), True) * x + x,
        ),
        ("Normalize x > a", lambda x: x / x.flatten(1).norm(dim=1).view(2, 1, 1, 1)),
        ("Event x > a", lambda x: x),
        (
            "DummyData > d | dummy_data_param { shape { dim: [2, 6, 5, 7] } data_filler { value: 2 } };Eltwise x d > a",
            lambda x: x + 2,
        ),
        (
            'data_normalizer x > a | data_normalizer_param { step: center step: Stdev across_data_and_label: "False"'
            " ignore_ch: 0 input_mean: 1 input_stdev: 2 }",
            lambda x: torch.cat([x[:, :1], (x[:, 1:] - 1) / 2], 1),
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_against_the_formula(layers, formula):
    x = X.clone().requires_grad_()
    got, expected = dt.load(text(*layers.split(";"), shapes=[SHAPE]))(x)["a"], formula(x)
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=1e-5)
    dy = torch.rand(expected.shape, generator=torch.Generator().manual_seed(1))
    torch.testing.assert_close(*(torch.autograd.grad(y, x, dy)[0] for y in (got, expected)), atol=1e-4, rtol=1e-4)


def test_priors_follow_ssd_in_truncating_sizes_and_in_img_size():
    net = dt.load(text("PriorBox x x > a | prior_box_param { min_size: 40.9 img_size: 20 }", shapes=[(1, 1, 1, 1)]))
    agree(net(torch.ones(1, 1, 1, 1))["a"], np.array([[[-0.5, -0.5, 1.5, 1.5], [0.1] * 4]]))


def test_gradients_that_mycaffe_passes_through():
    x = X.clone().requires_grad_()
    scalar = dt.load(text("Scalar x > a | scalar_param { value: 5 passthrough_gradient: True }"))
    assert torch.equal(torch.autograd.grad(scalar(x)["a"].sum(), x)[0], torch.ones(SHAPE))
    gram = dt.load(text("Gram x > a | gram_param { alpha: 0.1 disable_scaling_on_gradient: True }"))
    torch.testing.assert_close(
        torch.autograd.grad(gram(x)["a"].sum(), x)[0], 2 * X.sum(1, True).expand(SHAPE), atol=1e-4, rtol=0
    )


def test_stochastic_pooling_draws_by_size_while_training():
    torch.manual_seed(0)
    net = dt.load(text("Pooling x > a | pooling_param { pool: STOCHASTIC kernel_size: 2 }"), phase="train")
    drawn = net(torch.tensor([[0.0, 1], [3, 0]]).expand(4000, 1, 2, 2))["a"]
    assert set(drawn.flatten().tolist()) == {1, 3} and drawn.mean() == pytest.approx(2.5, abs=0.05)
