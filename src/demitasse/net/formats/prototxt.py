"""Reading a prototxt, in the dialects of Caffe's forks and of MyCaffe too."""

import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from google.protobuf import text_format

from demitasse._support.errors import InputError
from demitasse.net import limits
from demitasse.net.formats import sources
from demitasse.net.formats.outline import Field, outline
from demitasse.net.formats.schema import MESSAGES, Message
from demitasse.net.formats.sources import Source

_HARMLESS = re.compile(
    r"engine|use_halfsize|freeze_learning|cudnn_\w+|save_output_param|save_file|visualize(_threshold)?"
)


class UnknownField(NamedTuple):
    """A field of a layer that the schema lacks. Only a registered layer can make use of it."""

    name: str
    line: int
    value: Any


UnknownFields = dict[int, list[UnknownField]]  # By the layer's place in the file.


def _text(source: Source, name: str) -> str:
    with sources.opened(source, "prototxt") as file:
        data = file.read(limits.PROTOTXT_BYTES + 1)
    if kind := sources.other_kind(data):
        raise InputError(f"{name} is not a prototxt; it {kind}")
    if sources.is_binary(data[:4096]):
        raise InputError(f"{name} is not a prototxt but a binary file: are the prototxt and the weights swapped?")
    if len(data) > limits.PROTOTXT_BYTES:
        raise InputError(f"{name} is past the limit of {limits.PROTOTXT_BYTES >> 20} MiB")
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read()


def _edits(text: str, fields: list[Field], message: Any, unknown: list[Field]) -> Iterator[tuple[int, int, str]]:
    """What makes `fields` fit the schema, moving no line or column. Adds a layer's unknown ones to `unknown`."""
    for field in fields:
        known = message.fields_by_name.get(field.name)
        is_unknown = not known and message.name == "LayerParameter" and field.name.endswith("_param")
        if is_unknown or _HARMLESS.fullmatch(field.name):
            if not _HARMLESS.fullmatch(field.name):
                unknown.append(field)
            end = field.end + (text[field.end : field.end + 1] in (",", ";"))
            yield field.start, end, re.sub(r".", " ", text[field.start : end])
        elif known and known.message_type:
            yield from _edits(text, field.fields or [], known.message_type, unknown)
        elif known and (known.enum_type or known.type == known.TYPE_BOOL):
            for value in field.values:
                word = re.sub("[\"']", " ", value[0])
                yield *value.span(), word.upper() if known.enum_type else word.lower()


def _complaint(name: str, text: str, fields: list[Field], error: text_format.ParseError) -> str:
    line, column = error.GetLine() or 1, error.GetColumn() or 1
    at = sum(map(len, text.split("\n")[: line - 1])) + line + column - 2
    cause = re.sub(r"(?s)^\d+:\d+ : ('.*?': )?", "", str(error)).replace("demitasse.caffe.", "").rstrip(".")[:200]
    if not any(field.name in ("layer", "layers") for field in fields):
        hint = " (a solver's file names the net's, after `net:`)" * any(f.name.endswith("base_lr") for f in fields)
        return f"{name} is not a prototxt of a net{hint}; line {line}: {cause}"
    layers = (field.text("name") for field in reversed(fields) if field.start <= at <= field.end and field.fields)
    return f"{name}, line {line}{next((f', layer {layer!r}' for layer in layers if layer), '')}: {cause}"


def _parse_dialect(text: str, name: str) -> tuple[Message, UnknownFields]:
    net, fields = MESSAGES["NetParameter"](), outline(text)
    unknown_fields: UnknownFields = {}
    pieces, done = [], 0  # The edited text, as far as `done`.
    line, counted = 0, 0  # The line ends, as far as `counted`.
    layers = 0
    for field in fields:
        unknown: list[Field] = []
        for start, end, replacement in _edits(text, [field], net.DESCRIPTOR, unknown):
            pieces += [text[done:start], replacement]
            done = end
        for inner in unknown:
            line, counted = line + text.count("\n", counted, inner.start), inner.start
            unknown_fields[layers] = [
                *unknown_fields.get(layers, ()),
                UnknownField(inner.name, line + 1, inner.plain()),
            ]
        layers += field.name == "layer"
    try:
        return text_format.Parse("".join(pieces) + text[done:], net), unknown_fields
    except text_format.ParseError as error:
        raise InputError(_complaint(name, text, fields, error)) from None
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} cannot be read: {error}") from None


def read(source: Source) -> tuple[Message, UnknownFields]:
    """The `NetParameter`, as it is written."""
    name = sources.describe(source, "prototxt")
    text = _text(source, name)
    try:
        return text_format.Parse(text, MESSAGES["NetParameter"]()), {}
    except (text_format.ParseError, ValueError, TypeError):
        return _parse_dialect(text, name)
