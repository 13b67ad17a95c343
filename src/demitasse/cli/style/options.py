"""Gives a command the options of `StyleOptions`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from demitasse.options import LOOK, MASKS, StyleOptions

Command = Callable[..., None]
_ANNOTATED: Any = Annotated  # Of a type that is known only at run time.


def _parameter(field: dataclasses.Field[Any]) -> inspect.Parameter:
    about, word = field.metadata, field.name.replace("_", "-")
    shown = f"{field.default:g}" if isinstance(field.default, float) else field.default
    is_undoable = about["kind"] is bool and about["group"] in (LOOK, MASKS)  # As --like may have set it.
    option = typer.Option(
        f"--{word}/--no-{word}" if is_undoable else f"--{word}",
        help=about["help"] + ("" if shown is None or shown is False else f"  [default: {shown}]"),
        metavar=about["word"] or None,
        rich_help_panel=about["group"],
        show_default=False,
    )
    kind = _ANNOTATED[about["kind"] | None, option]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)


def with_style_options(*names: str) -> Callable[[Command], Command]:
    """In place of a command's `**options`: those named, or else all.

    It gets only those that were typed, so that a default does not win over `--like` and `--config`.
    """

    def add(command: Command) -> Command:
        options = [_parameter(field) for field in dataclasses.fields(StyleOptions) if not names or field.name in names]
        signature = inspect.signature(command)

        @functools.wraps(command)
        def with_typed(**arguments: Any) -> None:
            command(**{name: v for name, v in arguments.items() if v is not None or name in signature.parameters})

        own = list(signature.parameters.values())[:-1]
        vars(with_typed)["__signature__"] = signature.replace(parameters=[*own, *options])
        with_typed.__annotations__ = {p.name: p.annotation for p in (*own, *options)}
        return with_typed

    return add
