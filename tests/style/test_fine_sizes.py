"""Fine sizes, which have shallow layers alone. Here they begin at 60 px, so that the pictures can be small."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import demitasse as dt
from demitasse.options import StyleOptions
from demitasse.style import schedule
from demitasse.style.features import weights
from demitasse.style.features.backbone import Backbone
from demitasse.style.schedule import Shallow, Stage, later_stage
from tests.pictures import LEFT, PAINTING, PHOTO, paint, tensor
from tests.style import formulas
from tests.style.test_long_runs import until

STEPS, ALL = 5, {"relu1_1", "relu2_1", "relu3_1", "relu4_1", "relu4_2", "relu5_1"}
AUTO = {"iterations": None, "scales": 2}


@pytest.fixture
def small(monkeypatch, tmp_path):
    monkeypatch.setattr(schedule, "_FINE", {60: Shallow(4, STEPS, 0.5)})
    monkeypatch.setattr(schedule, "_MOST", 8)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def layers_run(monkeypatch):
    """Those that the backbone gave for images of the final size."""
    found, features = set(), Backbone.features

    def spy(backbone, image, layers):
        found.update(layers if image.shape[2] in (43, 43 + 32) and image.requires_grad else ())
        return features(backbone, image, layers)

    monkeypatch.setattr(Backbone, "features", spy)
    return found


def test_which_sizes_are_fine():
    def strides(size, least_stride=1, **options):
        stages = (later_stage(r, size, least_stride, StyleOptions(**options)) for r in (8, 4, 2, 1))
        return [stage.shallow and stage.shallow.stride for stage in stages]

    assert strides(724) == [None] * 4
    assert strides(2048) == [None, None, 8, 4]
    assert strides(4032) == [None, 8, 4, 4]
    assert strides(2048, iterations=50) == [None, None, 8, None]
    assert strides(2048, least_stride=8) == [None, None, 8, 8]
    assert strides(2048, least_stride=16) == [None] * 4
    assert schedule.evaluations([], Stage(2, Shallow(8, 18, 1)), StyleOptions(iterations=3)) == 3


def test_the_reported_loss_is_that_of_the_shallow_layers_and_the_start(small, layers_run):
    steps = []
    result = paint(**AUTO, palette_weight=0, on_step=steps.append)
    fine = [step for step in steps if step.size == (64, 43)]
    assert layers_run == {"relu1_1", "relu2_1", "relu3_1"} and len(fine) == STEPS and fine[-1].progress == 1
    expected = formulas.default_loss(weights.load("vgg16"), result.image, PHOTO, PAINTING, start=fine[0]._values)
    assert result.loss == pytest.approx(expected, rel=1e-4) and result.loss < 0.7 * fine[0].loss


@pytest.mark.parametrize("options", [{"scales": 2, "iterations": 4}, {"scales": 1, "iterations": None}])
def test_given_iterations_or_one_size_keep_every_term(options, small, layers_run):
    result = paint(**options, **formulas.OF_0_2)
    assert layers_run == ALL
    assert result.loss == pytest.approx(
        formulas.loss_of_0_2(weights.load("vgg16"), result.image, PHOTO, PAINTING), 1e-4
    )


@pytest.mark.parametrize("options", [{}, {"mask": LEFT}, {"method": "neighbors", "seamless": True}])
def test_a_run_goes_on_from_a_fine_size_to_the_same_picture(options, small):
    with pytest.raises(KeyboardInterrupt):
        paint(output="out.png", on_step=until(10, KeyboardInterrupt), **AUTO, **options)
    steps = []
    resumed, whole = paint(output="out.png", on_step=steps.append, **AUTO, **options), paint(**AUTO, **options)
    assert [step.iteration for step in steps] == [2, 3, 4, 5]
    assert (resumed.image, resumed.loss) == (whole.image, whole.loss)


def test_resumed_with_iterations_a_fine_size_gets_that_many_of_all_layers(small):
    with pytest.raises(KeyboardInterrupt):
        paint(output="out.png", on_step=until(11, KeyboardInterrupt), palette_weight=0, **AUTO)
    so_far, steps = tensor(Image.open(next(Path().glob("out.*.png")))), []
    result = paint(output="out.png", resume=True, scales=2, iterations=2, palette_weight=0, on_step=steps.append)
    assert [step.iteration for step in steps] == [1, 2] and torch.equal(tensor(steps[0].image), so_far)
    assert result.loss == pytest.approx(
        formulas.default_loss(weights.load("vgg16"), result.image, PHOTO, PAINTING), 1e-4
    )


def test_without_a_detail_term_the_start_still_has_the_photographs_finest_lines(small):
    stripes, steps = np.tile(np.uint8([60, 200]), (48, 32)), []
    paint(stripes, on_step=steps.append, **AUTO, **formulas.OF_0_2)
    start = next(step for step in steps if step.size == (64, 48))._values
    assert (start[..., 1::2] - start[..., ::2]).mean() > 0.3


def test_a_style_that_is_mostly_in_deep_layers_keeps_them(small, layers_run):
    paint(style_layers="relu1_1:0.01,relu4_1,relu5_1", **AUTO)
    assert layers_run == {"relu1_1", "relu4_1", "relu4_2", "relu5_1"}


def test_a_saved_style_paints_the_same(small):
    dt.save_style(PAINTING, "style.safetensors", size=64, device="cpu")
    assert paint(style="style.safetensors", **AUTO).image == paint(**AUTO).image
