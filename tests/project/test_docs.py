"""The docs' examples, and what their tables claim."""

import dataclasses
import re
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import demitasse as dt
from demitasse.options import StyleOptions
from tests.caffe_files import text
from tests.net import layer_table
from tests.oracle import needs

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
EXAMPLES = [
    pytest.param(code, id=name, marks=[needs("opencl")] * ("opencl" in code))
    for name, page in PAGES.items()
    for code in re.findall(r"(?s)```python\n(.*?)```", page)
]
CLASSIFIER = (
    text(
        'Convolution x > conv1 | convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "msra" } }',
        "Pooling conv1 > pool1 | pooling_param { global_pooling: true }",
        "Softmax pool1 > prob",
        shapes=[(1, 3, 224, 224)],
    )
    .replace(b"'x'", b"'data'")
    .replace(b'"x"', b'"data"')
)
IDIOMS = re.findall(r"(?m)^\| `(.*)` \| `(dt\..*)` \|$", PAGES["layers.md"])


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_runs(code, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "docs/images/guide-plain.jpg", "photo.jpg")
    Path("deploy.prototxt").write_bytes(CLASSIFIER)
    dt.load(CLASSIFIER).save("weights.caffemodel")
    exec(code, {})


@pytest.mark.parametrize(("idiom", "call"), IDIOMS)
def test_a_call_replaces_its_idiom(idiom, call):
    x = torch.randn(2, 3, 6, 7, generator=torch.Generator().manual_seed(0)) * 10
    names = {"dt": dt, "F": F, "x": x, "mean": torch.tensor([1.0, 2.0, 3.0]), "std": torch.tensor([4.0, 5.0, 6.0])}
    torch.testing.assert_close(eval(call, names), eval(idiom, names), rtol=1e-5, atol=1e-4)


def test_every_style_option_is_in_the_table():
    listed = re.findall(r"(?m)^\| `(\w+)` \|", PAGES["style-reference.md"].partition("## What")[0])
    assert listed == [field.name for field in dataclasses.fields(StyleOptions)]


def test_the_table_of_layer_types_is_that_of_the_code():
    assert layer_table.table() in PAGES["caffe-layers.md"], "run `python -m tests.net.layer_table`"
