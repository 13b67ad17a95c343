"""The `demitasse` command. Each command imports PyTorch inside its body, so that help comes at once."""

import atexit
import gc
import logging
import sys
import warnings
from typing import Annotated

import typer

import demitasse
from demitasse._support.errors import MISTAKES
from demitasse.cli import convert, help, info, inspect, run, time
from demitasse.cli.style import save_style, serve, stylize

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command, _examples in (
    (stylize.stylize, stylize.EXAMPLES),
    (save_style.save_style, "demitasse save-style painting.jpg -o painting.safetensors"),
    (serve.serve, "demitasse serve --port 8000"),
    (run.run, "demitasse run deploy.prototxt weights.caffemodel -i photo.jpg --mean 104,117,123"),
    (inspect.inspect, "demitasse inspect deploy.prototxt weights.caffemodel"),
    (convert.convert, "demitasse convert deploy.prototxt weights.caffemodel -o net.onnx"),
    (time.time, "demitasse time deploy.prototxt"),
    (info.info, "demitasse info\ndemitasse info painted.png > look.toml"),
):
    _summary = " ".join((_command.__doc__ or "").split()).partition(". ")[0].rstrip(".")  # Or it is cut to one line.
    app.command(cls=help.Command, epilog=_examples, short_help=f"{_summary}.")(_command)


@app.callback(invoke_without_command=True)
def _start(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """Caffe's layers, fused and fast, for PyTorch."""
    if version or context.invoked_subcommand is None:
        print(f"demitasse {demitasse.__version__}" if version else context.get_help())
        raise typer.Exit


def _complain(message: object, *_: object) -> None:
    """A user's mistake, or a warning, is one line on standard error."""
    lines = [*str(message).strip().splitlines(), *getattr(message, "__notes__", ())]
    print("demitasse:", *lines, file=sys.stderr)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)  # Looked up each time, as the progress bar replaces it.


def main() -> None:
    # Importing PyTorch and Numba makes a million objects that stay, which the collector would go through again and
    # again, and once more at the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # The encoding of a pipe may lack a shape's × or a label's é.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.showwarning = _complain  # type: ignore[assignment]
    (log := logging.getLogger("demitasse")).addHandler(_Notices())
    log.setLevel(logging.INFO)
    try:
        status = app(prog_name="demitasse", standalone_mode=False)
    except typer.TyperException as error:
        _complain(error.format_message())
        status = 2
    except MISTAKES as error:  # Anything else is a bug of ours, and shows its traceback.
        _complain(error)
        status = 1
    sys.exit(status)
