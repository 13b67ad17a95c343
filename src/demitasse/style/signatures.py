"""Shows the options in `help`, and to editors, for a function that takes them as `*values` and `**options`."""

import dataclasses
import inspect
import textwrap
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from demitasse.options import GROUPS, StyleOptions


def _explained(group: str) -> str:
    options = (option for option in dataclasses.fields(StyleOptions) if option.metadata["group"] == group)
    indents: dict[str, Any] = {"initial_indent": " " * 4, "subsequent_indent": " " * 8}
    lines = (textwrap.fill(f"{option.name}: {option.metadata['help']}", 116, **indents) for option in options)
    return "\n".join([f"{group}:", *lines])


def spell_out_options(function: Callable[..., Any]) -> None:
    """Without their types, which would fill the screen."""
    own = inspect.signature(function)
    first, last = (
        [parameter for parameter in own.parameters.values() if parameter.kind == kind]
        for kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    )
    parameters = [*first, *inspect.signature(StyleOptions).parameters.values(), *last]
    vars(function)["__signature__"] = own.replace(parameters=[p.replace(annotation=p.empty) for p in parameters])
    function.__doc__ = "\n\n".join([inspect.cleandoc(function.__doc__ or ""), *map(_explained, GROUPS)])
