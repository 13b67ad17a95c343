"""Compiling while the weights are downloaded."""

from unittest import mock

import pytest

from demitasse.cli.style import first_run
from demitasse.options import StyleOptions
from demitasse.style.features import weights
from tests.processes import python


@pytest.mark.parametrize(
    ("is_cached", "options", "starts"),
    [(False, {}, True), (True, {}, False), (False, {"max_memory": "2GB"}, False), (False, {"device": "cuda"}, False)],
)
def test_another_process_compiles_only_beside_a_download_and_ends_with_the_run(is_cached, options, starts, tmp_path):
    with (
        mock.patch.object(weights, "cache_file", lambda: tmp_path if is_cached else tmp_path / "absent"),
        mock.patch("demitasse._support.memory.free_bytes", lambda: 8e9),
        mock.patch("subprocess.Popen") as start,
        pytest.raises(KeyboardInterrupt),
        first_run.compiling_meanwhile(StyleOptions(**options)),
    ):
        raise KeyboardInterrupt
    assert start.called == start.return_value.__enter__.return_value.kill.called == starts


@pytest.mark.slow
def test_it_leaves_a_run_nothing_to_compile(tmp_path):
    python("-m", "demitasse.style.warm_up", NUMBA_CACHE_DIR=str(tmp_path))
    compiled = set(tmp_path.rglob("*.nbi"))
    pictures = "examples/coffee.png", "examples/starry_night.jpg"
    options = "--size", "400", "--iterations", "1", "--device", "cpu", "-o", str(tmp_path / "out.png")
    python("-m", "demitasse", "stylize", *pictures, *options, NUMBA_CACHE_DIR=str(tmp_path))
    assert compiled and set(tmp_path.rglob("*.nbi")) == compiled
