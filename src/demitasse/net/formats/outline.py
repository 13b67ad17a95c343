"""The fields of protobuf text and where they stand, found without a schema. It forgives any mistake."""

import ast
import contextlib
import re
from dataclasses import dataclass, field
from typing import Any

_TOKEN = re.compile(r""""(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?|#.*|[{}<>\[\]]|[^\s{}<>\[\]"'#:,;]+""")
_DEEPEST = 16


@dataclass
class Field:
    name: str
    start: int
    end: int
    values: list[re.Match[str]] = field(default_factory=list)
    fields: list["Field"] | None = None

    def text(self, name: str) -> str:
        """The string that a field inside this one holds."""
        return "".join(v[0].strip("\"'") for inner in self.fields or () if inner.name == name for v in inner.values)

    def plain(self) -> Any:
        """A dict for a message. A field that is repeated gives a list."""
        if self.fields is None:
            values = [_literal(value[0]) for value in self.values]
            return values[0] if len(values) == 1 else values
        grouped: dict[str, list[Any]] = {}
        for inner in self.fields:
            grouped.setdefault(inner.name, []).append(inner.plain())
        return {name: values[0] if len(values) == 1 else values for name, values in grouped.items()}


def _literal(token: str) -> Any:
    if token[0] in "\"'" or re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?f?", token, re.IGNORECASE):
        with contextlib.suppress(ValueError, SyntaxError):
            return ast.literal_eval(token.removesuffix("f"))
    return {"true": True, "false": False}.get(token.lower(), token)


def outline(text: str) -> list[Field]:
    stack: list[list[Field]] = [[]]
    in_list = wants_value = False
    for token in _TOKEN.finditer(text):
        first, fields = token[0][0], stack[-1]
        if first == "#":
            continue
        if first in "}>":
            if len(stack) > 1:
                stack.pop()
                stack[-1][-1].end = token.end()
            wants_value = False
        elif fields and first in "{<" and len(stack) < _DEEPEST:
            fields[-1].fields = []
            stack.append(fields[-1].fields)
            in_list = wants_value = False
        elif fields and (wants_value or in_list or first in "\"']"):
            if first not in "[]":
                fields[-1].values.append(token)
            fields[-1].end, wants_value, in_list = token.end(), False, first == "[" or (in_list and first != "]")
        else:
            fields.append(Field(token[0], *token.span()))
            wants_value = True
    return stack[0]
