"""Finding, fetching and reading a backbone's weights."""

import contextlib
import hashlib
import json
import logging
import os
from http import HTTPStatus
from pathlib import Path

import huggingface_hub
import safetensors.torch
import torch
from huggingface_hub import constants, utils
from torch import Tensor

from demitasse._support.errors import InputError, reason
from demitasse._support.files import replacing
from demitasse.options import BACKBONES

_log = logging.getLogger(__name__)

# The convolutions are the start of a 553 MB safetensors file. Only that start is fetched, and it is cached as it is.
_REPOSITORY, _FILE = "timm/vgg16.tv_in1k", "model.safetensors"
_REVISION = "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"
_LENGTH = 58_861_562
_SHA256 = "d7d175e1efcf3c245e9f8f2dd2643071784a0867e18e7ace320ddc2836fae3ff"
_CONNECTIONS = 5  # Each goes on where the last was dropped.

_VGG19, _VGG19_REVISION = "timm/vgg19.tv_in1k", "6ee3e2c532177d3b28c99c0eb12b069f160879c7"


def cache_file() -> Path:
    return Path(constants.HF_ASSETS_CACHE, "demitasse", f"vgg16-{_SHA256[:16]}.head")


def _is_whole(data: bytearray) -> bool:
    return hashlib.sha256(data).hexdigest() == _SHA256


def _unavailable(repository: str, cause: Exception) -> OSError:
    return OSError(
        f"could not download the weights of {repository} ({reason(cause)}); to use a local copy of its {_FILE},"
        " pass it as the backbone, with torchvision as preprocess: --backbone FILE --preprocess torchvision"
    )


def _fetch_rest(data: bytearray, bar: utils.tqdm) -> None:
    """The hub's client waits out a busy server and a failed connection, but not one that is dropped on the way."""
    url = huggingface_hub.hf_hub_url(_REPOSITORY, _FILE, revision=_REVISION)
    headers = utils.build_hf_headers(library_name="demitasse") | {"Range": f"bytes={len(data)}-{_LENGTH - 1}"}
    timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
    with utils.http_stream_backoff("GET", url, headers=headers, timeout=timeout, base_wait_time=0.5) as reply:
        utils.hf_raise_for_status(reply)
        if reply.status_code != HTTPStatus.PARTIAL_CONTENT:  # A mirror that ignores the range.
            data.clear()
        with contextlib.suppress(Exception):  # The hub's HTTP library, and so its errors, differ between its versions.
            for chunk in reply.iter_bytes():
                data += chunk[: _LENGTH - len(data)]
                bar.update(len(data) - bar.n)
                if len(data) == _LENGTH:
                    break


def _download() -> bytearray:
    _log.info(f"Downloading the weights of VGG-16 ({_LENGTH / 1e6:.0f} MB), for the first run only")
    data = bytearray()
    with utils.tqdm(total=_LENGTH, unit="B", unit_scale=True, desc="VGG-16", leave=False, disable=None) as bar:
        for _ in range(_CONNECTIONS):
            if len(data) < _LENGTH:
                _fetch_rest(data, bar)
    if not _is_whole(data):
        raise OSError("the download was cut short or altered")
    return data


def _vgg16_bytes() -> bytearray:
    path = cache_file()
    with contextlib.suppress(OSError), path.open("rb") as cached:
        data = bytearray(_LENGTH)
        cached.readinto(data)
        if _is_whole(data):
            return data
    try:
        data = _download()
    except Exception as error:
        raise _unavailable(_REPOSITORY, error) from error
    with contextlib.suppress(OSError):  # Where nothing can be cached, the run can still go on.
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(data)
    return data


def _vgg16() -> dict[str, Tensor]:
    """The safetensors library refuses a file that is not whole."""
    data = _vgg16_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    body = torch.frombuffer(data, dtype=torch.uint8, offset=start)
    return {
        name: body[slice(*entry["data_offsets"])].clone().view(torch.float32).view(entry["shape"])
        for name, entry in json.loads(data[8:start]).items()
        if name.startswith("features.")
    }


def _read(path: Path) -> dict[str, Tensor]:
    name = f"the backbone {str(path)!r}"
    if not path.is_file():
        raise FileNotFoundError(f"{name} is neither a file nor one of {', '.join(BACKBONES)}")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # A damaged file can raise nearly anything from an unpickler.
        raise InputError(f"{name} is damaged, or is not a .safetensors or .pth file of plain tensors") from error


def load(backbone: str | os.PathLike[str], preprocess: str | None = None) -> dict[str, Tensor]:
    """The tensors of a named backbone, or of a file, which must come with its kind of preprocessing."""
    if backbone in BACKBONES and preprocess == "caffe":
        raise InputError(f"preprocess='caffe' is for a backbone file, but the backbone is {backbone!r}")
    if backbone not in BACKBONES and preprocess is None and Path(backbone).is_file():
        raise InputError(
            f"the backbone {str(backbone)!r} needs preprocess: 'torchvision' for PyTorch's and timm's weights,"
            " or 'caffe' for neural-style's, which have the same names but expect BGR from 0 to 255"
        )
    if backbone == "vgg16":
        return _vgg16()
    if backbone != "vgg19":
        return _read(Path(backbone))
    try:
        return _read(Path(huggingface_hub.hf_hub_download(_VGG19, _FILE, revision=_VGG19_REVISION)))
    except Exception as error:
        raise _unavailable(_VGG19, error) from error
