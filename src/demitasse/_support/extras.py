"""Importing a library that comes with one of the package's extras."""

from importlib import import_module
from typing import Any


def need(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise OSError(f"{purpose} needs {error.name}: install this package with its extra [{extra}]") from None
