"""Gives a command the options of `StyleOptions`."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from demitasse.options import StyleOptions

Command = Callable[..., None]
_ANNOTATED: Any = Annotated  # Of a type that is known only at run time.


def with_style_options(*names: str) -> Callable[[Command], Command]:
    """In place of a command's `**options`: those named, or else all."""

    def add(command: Command) -> Command:
        signature, options = inspect.signature(command), []
        for field in (field for field in dataclasses.fields(StyleOptions) if not names or field.name in names):
            about, flag = field.metadata, f"--{field.name.replace('_', '-')}"
            option = typer.Option(flag, help=about["help"], metavar="|".join(filter(None, about["choices"])) or None)
            kind = _ANNOTATED[about["kind"], option]
            options.append(
                inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=kind)
            )
        own = list(signature.parameters.values())[:-1]
        vars(command)["__signature__"] = signature.replace(parameters=[*own, *options])
        command.__annotations__.update({option.name: option.annotation for option in options})
        return command

    return add
