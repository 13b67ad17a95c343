"""Compiling in a second process."""

from unittest import mock

import numba
import pytest

from demitasse.cli.style import first_run
from demitasse.options import StyleOptions
from tests.processes import python


@pytest.fixture
def start(tmp_path, monkeypatch):
    """`Popen`, on a machine with much memory and no compiled kernels."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    with mock.patch("demitasse._support.memory.free_bytes", lambda: 8e9), mock.patch("subprocess.Popen") as popen:
        yield popen


def test_another_process_compiles_beside_each_run_until_one_has_finished(start):
    with pytest.raises(KeyboardInterrupt), first_run.compiling_meanwhile(StyleOptions()):
        raise KeyboardInterrupt
    for _ in range(2):
        with first_run.compiling_meanwhile(StyleOptions()):
            pass
    assert start.call_count == start.return_value.__enter__.return_value.kill.call_count == 2


@pytest.mark.parametrize("options", [{"max_memory": "2GB"}, {"device": "cuda"}])
def test_none_does_under_a_limit_or_for_a_gpu(options, start):
    with first_run.compiling_meanwhile(StyleOptions(**options)):
        assert not start.called


def test_none_does_where_it_could_store_nothing(start):
    unwritable = mock.patch("numba.core.caching._CacheLocator.ensure_cache_path", side_effect=PermissionError)
    with unwritable, first_run.compiling_meanwhile(StyleOptions()):
        assert not start.called


@pytest.mark.slow
def test_it_leaves_a_run_nothing_to_compile(tmp_path):
    python("-m", "demitasse.style.warm_up", NUMBA_CACHE_DIR=str(tmp_path))
    compiled = set(tmp_path.rglob("*.nbi"))
    pictures = "examples/coffee.png", "examples/starry_night.jpg"
    options = "--size", "400", "--iterations", "1", "--device", "cpu", "-o", str(tmp_path / "out.png")
    python("-m", "demitasse", "stylize", *pictures, *options, NUMBA_CACHE_DIR=str(tmp_path))
    assert compiled and set(tmp_path.rglob("*.nbi")) == compiled
