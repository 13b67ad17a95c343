"""Fetching and caching the weights, from a hub on the loopback interface."""

import contextlib
import http.server
import threading

import pytest
import safetensors.torch
import torch
from huggingface_hub import constants

from demitasse.style.features import weights
from tests.pictures import paint


@pytest.fixture(scope="module")
def head():
    return bytes(weights._vgg16_bytes())


@pytest.fixture
def hub(head, tmp_path, monkeypatch):
    """Answers with `hub.statuses` in turn, and then with `hub.body`. It notes the requests' headers in `hub.asked`.

    A status of 206 sends a megabyte of the range and drops the connection. Unless `hub.has_ranges`, it ignores them.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.headers)
            status = server.statuses.pop(0) if server.statuses else None
            start = int(self.headers["Range"][6:].split("-")[0]) if server.has_ranges else 0
            body = server.body[start:] if status in (None, 206) else b""
            self.send_response(status or (206 if server.has_ranges else 200))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            with contextlib.suppress(ConnectionError):  # The client has all that it wants.
                self.wfile.write(body[: 2**20] if status else body)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.statuses, server.has_ranges, server.asked = head + b"the classifier", [], True, []
        monkeypatch.setattr("time.sleep", lambda _: None)
        monkeypatch.setenv("HF_TOKEN", "a-test-token")
        monkeypatch.setattr("huggingface_hub.hf_hub_url", lambda *_, **__: f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_only_the_convolutions_are_fetched_and_only_once(hub):
    weights.load("vgg16")
    assert weights.load("vgg16")["features.28.weight"].shape == (512, 512, 3, 3)
    assert [headers["Range"] for headers in hub.asked] == ["bytes=0-58861561"]


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_first_run_outlasts_a_busy_hub_and_a_dropped_connection(has_ranges, hub, head, caplog):
    hub.statuses, hub.has_ranges = [429, 429, 206], has_ranges
    with caplog.at_level("INFO", "demitasse"):
        assert paint(iterations=1).loss > 0
    assert weights.cache_file().read_bytes() == head and "Downloading the weights of VGG-16 (59 MB)" in caplog.text
    assert [headers["Range"] for headers in hub.asked] == ["bytes=0-58861561"] * 3 + ["bytes=1048576-58861561"]
    assert {headers["Authorization"] for headers in hub.asked} == {"Bearer a-test-token"}


def test_a_damaged_cache_is_fetched_again(hub, head):
    weights.load("vgg16")
    weights.cache_file().write_bytes(head[:1000])
    weights.load("vgg16")
    assert weights.cache_file().read_bytes() == head


@pytest.mark.parametrize("fault", ["cut", "refused"])
def test_a_failed_download_says_how_to_pass_a_file_and_caches_nothing(fault, hub, tmp_path):
    hub.body, hub.statuses = hub.body[:1000], [] if fault == "cut" else [503] * 100
    with pytest.raises(OSError, match=r"could not download .* --backbone FILE --preprocess torchvision"):
        weights.load("vgg16")
    assert not list(tmp_path.iterdir())


def test_a_run_goes_on_where_nothing_can_be_cached(hub, tmp_path):
    (tmp_path / "demitasse").touch()
    assert "features.0.bias" in weights.load("vgg16")


def test_vgg19_comes_from_one_commit_through_the_hubs_own_cache(tmp_path, monkeypatch):
    safetensors.torch.save_file({"features.16.bias": torch.ones(2)}, tmp_path / "model.safetensors")
    files = {("timm/vgg19.tv_in1k", "model.safetensors"): tmp_path / "model.safetensors"}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *name, revision: len(revision) == 40 and files[name])
    assert weights.load("vgg19")["features.16.bias"].tolist() == [1, 1]
