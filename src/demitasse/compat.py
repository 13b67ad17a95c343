"""Serves the names that programs written for Caffe and OpenCV 4 expect."""

import functools
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from demitasse import caffe, dnn


def _also(ours: Callable[..., None], theirs: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(theirs)
    def both(*arguments: Any) -> None:
        theirs(*arguments)  # For nets in other formats.
        ours(*arguments)

    return both


def install() -> None:
    """Make `import caffe` give `demitasse.caffe`, and put the Caffe calls into `cv2.dnn`, if OpenCV is installed.

    Call it before the program, or a library that it uses, imports `caffe` or loads a net.
    """
    for name, module in list(sys.modules.items()):
        if f"{name}.".startswith(f"{caffe.__name__}."):
            sys.modules[name.removeprefix("demitasse.")] = module
    if find_spec("cv2") and not dnn.replaced:
        cv2: Any = __import__("cv2")
        dnn.replaced["readNet"] = cv2.dnn.readNet
        cv2.dnn.readNet, cv2.dnn.readNetFromCaffe = dnn.readNet, dnn.readNetFromCaffe
        for name in ("registerLayer", "unregisterLayer"):
            setattr(cv2, f"dnn_{name}", _also(getattr(dnn, name), getattr(cv2, f"dnn_{name}", lambda *_: None)))
