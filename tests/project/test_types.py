"""What a user's type checker sees."""

import dataclasses
import re
from typing import get_type_hints

import pytest

from demitasse.options import StyleKeywords, StyleOptions
from tests.processes import python

RIGHT = [
    'dt.gram(x, normalize="all", gradient="unscaled").sum().backward()',
    'dt.data_normalize(x, ["log", "range"], input_range=([0, 1], [2, 3]), channel_axis=-1).backward()',
    'dt.data_normalize(x.numpy(), "center").astype(int)',
    'dt.data_normalize(x, "center", label=x)[1].backward()',
    'dt.nn.DataNormalizer("stdev").fit(x).inverse(x).backward()',
    "dt.accelerate(torch.nn.Sequential()).append(dt.nn.GroupNorm(2, 4))",
    'dt.stylize("a.jpg", "b.jpg", size="full", style_weight=5, colors="keep").image',
]
WRONG = [
    'dt.gram(x, normalize="al")',
    'dt.lrn(x, region="within")',
    'dt.nn.TVLoss(reduction="average")',
    'dt.data_normalize(x, ["centre"])',
    'dt.use_backend("cuda")',
    'dt.load("net.prototxt", phase="eval")',
    'dt.stylize("a.jpg", "b.jpg", style_wieght=5)',
    'dt.stylize_folder("a", "b.jpg", "c", colors="original")',
    'dt.save_style("b.jpg", "b.safetensors", size=51.2)',
]


def test_the_keywords_of_style_transfer_are_its_options():
    assert get_type_hints(StyleKeywords) == {field.name: field.type for field in dataclasses.fields(StyleOptions)}


@pytest.mark.slow
def test_mypy_finds_each_mistake_and_nothing_else(tmp_path):
    lines = ["import torch", "import demitasse as dt", "x = torch.ones(1)", *RIGHT, *WRONG]
    (program := tmp_path / "program.py").write_text("\n".join(lines))
    printed = python("-c", "import sys, mypy.api; print(mypy.api.run(sys.argv[1:])[0])", str(program))
    assert list(dict.fromkeys(lines[int(n) - 1] for n in re.findall(r"program.py:(\d+): error", printed))) == WRONG
