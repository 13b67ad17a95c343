"""Fetching and caching the weights, from a hub on the loopback interface."""

import http.server
import threading

import pytest
import safetensors.torch
import torch
from huggingface_hub import constants

from demitasse.style.features import weights


@pytest.fixture(scope="module")
def head():
    return bytes(weights._vgg16_bytes())


@pytest.fixture
def hub(head, tmp_path, monkeypatch):
    """Answers every request with `hub.body`, ignoring any range, and notes the ranges in `hub.asked`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.headers["Range"])
            self.send_response(server.status)
            self.end_headers()
            self.wfile.write(server.body)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.status, server.asked = head + b"the classifier", 200, []
        monkeypatch.setattr("huggingface_hub.hf_hub_url", lambda *_, **__: f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_only_the_convolutions_are_fetched_and_only_once(hub):
    weights.load("vgg16")
    assert weights.load("vgg16")["features.28.weight"].shape == (512, 512, 3, 3)
    assert hub.asked == ["bytes=0-58861561"]


def test_a_damaged_cache_is_fetched_again(hub, head):
    weights.load("vgg16")
    weights.cache_file().write_bytes(head[:1000])
    weights.load("vgg16")
    assert weights.cache_file().read_bytes() == head


@pytest.mark.parametrize("fault", ["cut", "refused"])
def test_a_failed_download_says_how_to_pass_a_file_and_caches_nothing(fault, hub, tmp_path):
    hub.body, hub.status = hub.body[:1000], 200 if fault == "cut" else 503
    with pytest.raises(OSError, match=r"could not download .* --backbone FILE --preprocess torchvision"):
        weights.load("vgg16")
    assert not list(tmp_path.iterdir())


def test_a_run_goes_on_where_nothing_can_be_cached(hub, tmp_path):
    (tmp_path / "demitasse").touch()
    assert "features.0.bias" in weights.load("vgg16")


def test_vgg19_comes_through_the_hubs_own_cache(tmp_path, monkeypatch):
    safetensors.torch.save_file({"features.16.bias": torch.ones(2)}, tmp_path / "model.safetensors")
    files = {("timm/vgg19.tv_in1k", "model.safetensors"): tmp_path / "model.safetensors"}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *name: files[name])
    assert weights.load("vgg19")["features.16.bias"].tolist() == [1, 1]
