"""Files as people have them: in other dialects, damaged, mistaken or too large."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import demitasse as dt
from demitasse._support.errors import InputError
from demitasse.net.formats.schema import MESSAGES
from tests.caffe_files import CASES, files, notes, text

PROTOTXT, WEIGHTS = (Path(path).read_bytes() for path in files("net_residual"))
X = torch.randn(dt.load(PROTOTXT).inputs["x"], generator=torch.Generator().manual_seed(0))


def same(a, b):
    torch.testing.assert_close(a(X), b(X), rtol=0, atol=0)


def test_the_compiled_schema_is_that_of_the_proto_file(tmp_path):
    source = Path(dt.__file__).parent.parent
    protoc = "-m", "grpc_tools.protoc", f"-I{source}", f"--descriptor_set_out={tmp_path / 'new'}"
    subprocess.run([sys.executable, *protoc, "demitasse/net/formats/caffe.proto"], check=True)
    assert (tmp_path / "new").read_bytes() == (source / "demitasse/net/formats/caffe.binpb").read_bytes()


@pytest.mark.parametrize(
    "variant",
    [
        b"\xef\xbb\xbf" + PROTOTXT,
        PROTOTXT.replace(b"\n", b"\r\n"),
        b"# comment\r" + PROTOTXT.replace(b"\n", b"\r"),
        "# 卷积\n".encode("gbk") + PROTOTXT,
        PROTOTXT.replace(b" {", b"\n{").replace(b"true", b"True").replace(b"AVE", b"ave").replace(b"ReLU", b"relu"),
        PROTOTXT.replace(b"num_output", b"engine: MKL2017 cudnn_workspace_limit: 5, num_output"),
        PROTOTXT.replace(b"  type:", b"use_halfsize: False freeze_learning: True save_output_param { a: '}' } type:"),
    ],
)
def test_another_spelling_is_the_same_net(variant):
    assert variant != PROTOTXT
    same(dt.load(variant, WEIGHTS), dt.load(PROTOTXT, WEIGHTS))


@pytest.mark.parametrize(
    ("prototxt", "weights", "words"),
    [
        (b"\n<!DOCTYPE html><html>", None, "net.prototxt' is not a prototxt; it is a web page"),
        (b"Not Found", None, "is not a prototxt of a net"),
        (b'net: "a"\nbase_lr: 0.1', None, "a solver's file"),
        (PROTOTXT.decode().encode("utf-16"), None, "UTF-16"),
        (b"#" * (9 << 20), None, "limit of 8 MiB"),
        (WEIGHTS, PROTOTXT, "net.prototxt' is not a prototxt .* swapped"),
        (PROTOTXT, PROTOTXT, "net.caffemodel' is text.* swapped"),
        (PROTOTXT, b"", "net.caffemodel' is empty"),
        (
            PROTOTXT,
            b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
            "net.caffemodel' is a Git LFS pointer",
        ),
        (PROTOTXT, WEIGHTS[:-50], "net.caffemodel' is cut short"),
        (PROTOTXT, Path(files("prelu")[1]).read_bytes(), "net.caffemodel' has no weights for the layers 'a', "),
        (PROTOTXT.replace(b"kernel_size: 3", b"kernel_size: 1"), WEIGHTS, r"layer 'a'.* \d+×3×1×1.* has \d+×3×3×3"),
        (text("ReLU x > a | relu_param { slope: 2 }"), None, "line 2, layer 'a'.*slope"),
        (text("ReLU x > a | shift_param { by: 2 }"), None, "layer 'a'.* line 2 .* 'shift_param'"),
        (text("Foo x > a | foo_param { n: 1 }", "Bar a > b"), None, "unknown: 'Foo' .*'Bar'.*register_layer"),
        (text("Python x > a | python_param { module: 'this' layer: 'L' }"), None, "'this.L'.* never imported"),
        (text("ReLU x > a", shapes=[(10**5, 10**5)]), None, "'x' would be 100000×100000, past the limit"),
        (text("InnerProduct x > a | inner_product_param { num_output: 4000000000 }"), None, "'a'.* past the limit"),
        (
            text(*(f"InnerProduct x > {n} | inner_product_param {{ num_output: 9000000 }}" for n in "ab")),
            None,
            "'b'.*limit",
        ),
        (text("Tile x > a | tile_param { tiles: 2000000000 }"), None, "'a'.* past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(prototxt, weights, words, tmp_path):
    (tmp_path / "net.prototxt").write_bytes(prototxt)
    (tmp_path / "net.caffemodel").write_bytes(weights or b"")
    with pytest.raises(ValueError, match=words):
        dt.load(tmp_path / "net.prototxt", None if weights is None else tmp_path / "net.caffemodel")
    assert "this" not in sys.modules


def test_a_missing_bias_names_both_sets_of_shapes():
    prototxt, weights = files("innerproduct")
    without = Path(prototxt).read_bytes().replace(b"num_output", b"bias_term: false num_output")
    with pytest.raises(ValueError, match=r"needs blobs of (\d+)×(\d+), but .* has \1×\2, \1$"):
        dt.load(without, weights)


@pytest.mark.parametrize("encoding", ["float16", "one by one", "foreign fields"])
def test_other_encodings_of_weights(encoding):
    values = np.array([0.5, -2, 3], np.float32)
    shape = MESSAGES["BlobProto"](shape={"dim": [3]}).SerializeToString()
    blob = (
        shape
        + {
            "float16": b"\x50\x02\x62\x06" + values.astype("<f2").tobytes(),
            "one by one": b"".join(b"\x2d" + value.tobytes() for value in values),
            "foreign fields": b"\x2a\x0c" + values.tobytes(),
        }[encoding]
    )
    layer = b"\x0a\x01a\x3a" + bytes([len(blob)]) + blob + b"\xfa\x08\x02\xff\xff"  # Field 143, as no schema has it.
    net = dt.load(text("Scale x > a"), b"\xa2\x06" + bytes([len(layer)]) + layer)
    assert net.layers["a"].weight.tolist() == values.tolist()


def test_layers_with_one_name_take_their_weights_in_turn(tmp_path):
    scale = '| scale_param { filler { type: "gaussian" } }'
    prototxt = text(f"Scale x > a {scale}", f"Scale a > a {scale}", "ReLU a > a")
    (net := dt.load(prototxt)).save(tmp_path / "net.caffemodel")
    assert list(net.layers) == ["input", "a", "a_", "a__"]
    torch.testing.assert_close(dt.load(prototxt, tmp_path / "net.caffemodel").state_dict(), net.state_dict())


@st.composite
def damaged(draw):
    folder = draw(st.sampled_from(CASES))
    lines, case = (folder / "net.prototxt").read_text().splitlines(), notes(folder)
    weights = case["weights"] and (folder / case["weights"]).read_bytes()
    at, kind = draw(st.integers(0, len(lines) - 1)), draw(st.sampled_from(["number"] * 4 + ["drop", "cut", "weights"]))
    source = "\n".join(lines[:at] + lines[at + (kind == "drop") :])
    if kind == "cut":
        source = source[: draw(st.integers(0, len(source)))]
    if kind == "number":
        number = draw(st.sampled_from(list(re.finditer(r"(?<=: )-?[\d.]+", source))))
        value = draw(st.sampled_from(["0", "1", "-1", "-3", "2", "6", "33", "4294967295", "2147483647", "1e30", "nan"]))
        source = source[: number.start()] + value + source[number.end() :]
    if kind == "weights" and weights and case["weights"] == "net.caffemodel":
        at = draw(st.integers(0, len(weights) - 1))
        weights = weights[:at] + draw(st.sampled_from([b"", b"\xff" + weights[at + 1 :], b"\x00" + weights[at + 1 :]]))
    return source.encode(), weights


@settings(max_examples=600, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(damaged())
def test_a_damaged_file_gives_a_result_or_a_clear_error(model):
    try:
        net = dt.load(*model)
        shapes = [shape or (1,) for shape in net.inputs.values()]
        if max(map(np.prod, net.shapes(*shapes).values())) < 1e7:
            results, expected = net(*map(torch.zeros, shapes)), net.shapes(*shapes)
            assert net.graph.varying_values() or all(y.shape == expected[name] for name, y in results.items())
    except (InputError, OSError) as error:
        assert re.search("layer|the (prototxt|weights|input|infogain)", str(error)) and "\n" not in str(error)
        assert not isinstance(error.__cause__, RuntimeError | IndexError), "a check is missing"


def test_a_folder_in_place_of_a_file_is_called_a_directory(tmp_path):
    for paths in [tmp_path], [files("format_v1")[0], tmp_path]:
        with pytest.raises(OSError, match="cannot be opened: is a directory"):
            dt.load(*paths)
