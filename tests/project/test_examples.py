"""The examples of the layers and of the style loss. Those of Caffe's interfaces run in the tests of these."""

import re
import shutil

import pytest

from tests.processes import python


@pytest.mark.slow
def test_accelerate_times_both_models():
    printed = python("-W", "error::UserWarning", "examples/accelerate.py", "32")
    assert re.fullmatch(r"torch.nn: +[\d.]+ s a step\ndemitasse: [\d.]+ s a step", printed)


@pytest.mark.slow
def test_a_style_net_learns_and_paints(tmp_path):
    shutil.copy("examples/coffee.png", tmp_path)
    output = tmp_path / "net/out.png"
    arguments = tmp_path, "examples/starry_night.jpg", "--steps", "100", "--side", "64", "-o", output
    first, *_, last = map(float, re.findall("loss (.*)", python("examples/train_style_net.py", *map(str, arguments))))
    assert last < first / 2 and sorted(path.name for path in output.parent.iterdir()) == ["out.png", "out.pt"]


def test_the_forecast_comes_near_the_noise_in_the_datas_own_units():
    ours, naive = map(int, re.findall(r"(\d+) visitors", python("examples/forecast.py")))
    assert 80 < ours < 160 < naive / 2
