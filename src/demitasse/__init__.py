"""Caffe's layers, fused and fast, for PyTorch.

Names load on first use, so that importing the package, or asking the command for help, does not import PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from demitasse._support.version import VERSION

__version__ = VERSION

_HOMES = {
    "Layer": "net.layers.base",
    "StyleLoss": "style.nn.loss",
    "VGGFeatures": "style.nn.features",
    "accelerate": "nn",
    "data_normalize": "ops.layers.data_normalize",
    "empty_cache": "backends.pool",
    "gram": "ops.layers.gram",
    "install": "compat",
    "load": "net.loading",
    "lrn": "ops.layers.lrn",
    "mvn": "ops.layers.mvn",
    "register_layer": "net.layers.base",
    "save_style": "style.api",
    "stylize": "style.api",
    "stylize_each": "style.api",
    "stylize_folder": "style.api",
    "tv_loss": "ops.layers.tv_loss",
    "use_backend": "backends",
}
__all__ = [
    "Layer",
    "StyleLoss",
    "VGGFeatures",
    "accelerate",
    "caffe",
    "data_normalize",
    "dnn",
    "empty_cache",
    "gram",
    "install",
    "load",
    "lrn",
    "mvn",
    "nn",
    "register_layer",
    "save_style",
    "stylize",
    "stylize_each",
    "stylize_folder",
    "tv_loss",
    "use_backend",
]

if TYPE_CHECKING:
    from demitasse import caffe, dnn, nn
    from demitasse.backends import use_backend
    from demitasse.backends.pool import empty_cache
    from demitasse.compat import install
    from demitasse.net.layers.base import Layer, register_layer
    from demitasse.net.loading import load
    from demitasse.nn import accelerate
    from demitasse.ops.layers.data_normalize import data_normalize
    from demitasse.ops.layers.gram import gram
    from demitasse.ops.layers.lrn import lrn
    from demitasse.ops.layers.mvn import mvn
    from demitasse.ops.layers.tv_loss import tv_loss
    from demitasse.style.api import save_style, stylize, stylize_each, stylize_folder
    from demitasse.style.nn.features import VGGFeatures
    from demitasse.style.nn.loss import StyleLoss
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'demitasse' has no attribute {name!r}")
        if name in _HOMES:
            globals()[name] = getattr(import_module(f"demitasse.{_HOMES[name]}"), name)
        else:
            import_module(f"demitasse.{name}")
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
