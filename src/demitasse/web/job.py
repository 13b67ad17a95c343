"""A run that the page watches."""

import threading
import traceback
from pathlib import Path
from typing import Any

from demitasse._support.errors import MISTAKES
from demitasse.style.api import stylize
from demitasse.style.io.results import Result, Step


class _Stopped(Exception):
    pass


class Job(threading.Thread):
    """On a thread of its own: PyTorch's modes are the thread's, and Gradio moves a generator from one to another."""

    def __init__(self, content: Path, style: Path, options: dict[str, Any]) -> None:
        super().__init__(daemon=True)
        self._arguments, self._options = (content, style), options
        self.stop = threading.Event()
        self.step: Step | None = None
        self.result: Result | None = None
        self.error: Exception | None = None

    def _on_step(self, step: Step) -> None:
        self.step = step
        if self.stop.is_set():
            raise _Stopped

    def run(self) -> None:
        try:
            self.result = stylize(*self._arguments, on_step=self._on_step, **self._options)
        except _Stopped:
            pass
        except Exception as error:
            if not isinstance(error, MISTAKES):
                traceback.print_exc()
            self.error = error
