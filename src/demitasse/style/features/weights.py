"""Finding, fetching and reading a backbone's weights."""

import contextlib
import hashlib
import json
import os
from pathlib import Path

import huggingface_hub
import safetensors.torch
import torch
from huggingface_hub import constants
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse._support.files import replacing

NAMES = ("vgg16", "vgg19")

# The convolutions are the start of a 553 MB safetensors file. Only that start is fetched, and it is cached as it is.
_REPOSITORY, _FILE = "timm/vgg16.tv_in1k", "model.safetensors"
_REVISION = "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"
_LENGTH = 58_861_562
_SHA256 = "d7d175e1efcf3c245e9f8f2dd2643071784a0867e18e7ace320ddc2836fae3ff"


def cache_file() -> Path:
    return Path(constants.HF_ASSETS_CACHE, "demitasse", f"vgg16-{_SHA256[:16]}.head")


def _is_whole(data: bytearray) -> bool:
    return hashlib.sha256(data).hexdigest() == _SHA256


def _unavailable(repository: str, cause: Exception) -> OSError:
    reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
    return OSError(
        f"could not download the weights of {repository} ({reason}); to use a local copy of its {_FILE},"
        " pass it as the backbone, with torchvision as preprocess: --backbone FILE --preprocess torchvision"
    )


def _download() -> bytearray:
    url, data = huggingface_hub.hf_hub_url(_REPOSITORY, _FILE, revision=_REVISION), bytearray()
    headers, timeout = {"Range": f"bytes=0-{_LENGTH - 1}"}, constants.HF_HUB_DOWNLOAD_TIMEOUT
    with huggingface_hub.get_session().stream(
        "GET", url, headers=headers, timeout=timeout, follow_redirects=True
    ) as reply:
        reply.raise_for_status()
        for chunk in reply.iter_bytes():
            data += chunk
            if len(data) > _LENGTH:  # A mirror that ignores the range.
                del data[_LENGTH:]
                break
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
    except Exception as error:  # The hub's HTTP library, and so its errors, differ between its versions.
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
        raise FileNotFoundError(f"{name} is neither a file nor one of {', '.join(NAMES)}")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # A damaged file can raise nearly anything from an unpickler.
        raise InputError(f"{name} is damaged, or is not a .safetensors or .pth file of plain tensors") from error


def load(backbone: str | os.PathLike[str], preprocess: str | None = None) -> dict[str, Tensor]:
    """The tensors of a named backbone, or of a file, which must come with its kind of preprocessing."""
    if backbone in NAMES and preprocess == "caffe":
        raise InputError(f"preprocess='caffe' is for a backbone file, but the backbone is {backbone!r}")
    if backbone not in NAMES and preprocess is None and Path(backbone).is_file():
        raise InputError(
            f"the backbone {str(backbone)!r} needs preprocess: 'torchvision' for PyTorch's and timm's weights,"
            " or 'caffe' for neural-style's, which have the same names but expect BGR from 0 to 255"
        )
    if backbone == "vgg16":
        return _vgg16()
    if backbone != "vgg19":
        return _read(Path(backbone))
    repository = "timm/vgg19.tv_in1k"
    try:
        return _read(Path(huggingface_hub.hf_hub_download(repository, _FILE)))
    except Exception as error:
        raise _unavailable(repository, error) from error
