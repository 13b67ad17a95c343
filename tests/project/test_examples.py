"""The examples of the layers. Those of Caffe's interfaces run in the tests of these."""

import re

import pytest

from tests.processes import python


@pytest.mark.slow
def test_accelerate_times_both_models():
    printed = python("-W", "error::UserWarning", "examples/accelerate.py", "32")
    assert re.fullmatch(r"torch.nn: +[\d.]+ s a step\ndemitasse: [\d.]+ s a step", printed)


def test_the_forecast_comes_near_the_noise_in_the_datas_own_units():
    ours, naive = map(int, re.findall(r"(\d+) visitors", python("examples/forecast.py")))
    assert 80 < ours < 160 < naive / 2
