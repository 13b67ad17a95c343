"""The `demitasse` command. Each command imports PyTorch inside its body, so that help comes at once."""

import atexit
import gc
import sys
from typing import Annotated

import typer

import demitasse
from demitasse._support.errors import MISTAKES
from demitasse.cli import convert, info, inspect, run, save_style, serve, stylize, time

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for _command in (
    *(stylize.stylize, save_style.save_style, serve.serve),
    *(run.run, inspect.inspect, convert.convert, time.time, info.info),
):
    app.command()(_command)


@app.callback(invoke_without_command=True)
def _start(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """Caffe's layers, fused and fast, for PyTorch."""
    if version or context.invoked_subcommand is None:
        print(f"demitasse {demitasse.__version__}" if version else context.get_help())
        raise typer.Exit


def _complain(message: str, status: int) -> int:
    """A user's mistake is one line on standard error."""
    print("demitasse:", *message.strip().splitlines(), file=sys.stderr)
    return status


def main() -> None:
    # Importing PyTorch and Numba makes a million objects that stay, which the collector would go through again and
    # again, and once more at the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # The encoding of a pipe may lack a shape's × or a label's é.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = app(prog_name="demitasse", standalone_mode=False)
    except typer.TyperException as error:
        status = _complain(error.format_message(), 2)
    except MISTAKES as error:  # Anything else is a bug of ours, and shows its traceback.
        status = _complain(str(error), 1)
    sys.exit(status)
