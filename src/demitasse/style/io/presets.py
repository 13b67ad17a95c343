"""Options from elsewhere: those that are given win over a `config` file's, and those over a `like` picture's."""

import dataclasses
import difflib
import inspect
import json
import tomllib
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from demitasse._support.errors import InputError
from demitasse._support.files import unreadable
from demitasse.options import BACKBONES, FIRST_OBJECTIVE, STARTS, StyleOptions, as_list
from demitasse.style.io import settings
from demitasse.style.io.settings import Settings

_NAMES = [field.name for field in dataclasses.fields(StyleOptions) if field.name != "config"]
_FILES = {
    "backbone": BACKBONES,
    "init": STARTS,
    "backbone_weights": (),
    "mask": (),
    "protect": (),
    "like": (),
}  # With their words.
_OF_MASKS = {"invert_mask": ["mask"], "feather": ["mask", "protect"]}  # With what they act on.
_MOST_BYTES = 1 << 20


def _checked(options: dict[str, Any], name: str) -> dict[str, Any]:
    try:
        StyleOptions(**options)
    except (InputError, TypeError) as error:
        raise InputError(f"in {name}, {error}") from None
    return options


def _read_toml(path: Path, name: str) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{name} is past the limit of 1 MB")
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise unreadable(path, name, error) from None
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text: save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = "write lines such as size = 800, with words and paths in single quotes: colors = 'keep'"
        raise InputError(f"{name} is not TOML. {error}; {hint}") from None


def _beside(config: Path, key: str, value: Any, name: str) -> Any:
    """A file's paths start from its own folder."""
    if key in ("mask", "protect") and isinstance(value, list):
        return [_beside(config, key, each, name) for each in value]
    if not isinstance(value, str):
        raise InputError(f"in {name}, {key} must be text, got {value!r}")
    return value if value in _FILES[key] else config.parent / Path(value).expanduser()


def _from_config(path: Path) -> dict[str, Any]:
    name, options = f"the settings file {str(path)!r}", {}
    for written, value in _read_toml(path, name).items():
        key = written.lower().lstrip("-").replace("-", "_")
        if key not in _NAMES:
            close = difflib.get_close_matches(key, _NAMES, 1)
            hint = f"did you mean {close[0]}?" if close else "files, formats and --each are given with the command"
            hint = "options stand at the top, under no heading" if isinstance(value, dict) else hint
            raise InputError(f"{name} has {written!r}, which is no option for it: {hint}")
        if key in options:
            raise InputError(f"{name} has {key} twice")
        options[key] = _beside(path, key, value, name) if key in _FILES else value
    return _checked(options, name)


def _from_picture(path: Path, given: Mapping[str, Any], styles: int) -> dict[str, Any]:
    """What cannot be taken, as the picture does not hold the file, is said."""
    name, earlier = f"the picture {str(path)!r}", settings.require(path)
    if unknown := [key for key in earlier.chosen if key not in settings.RECORDED]:
        raise InputError(f"{name} was painted with {unknown[0]!r}, which this version of demitasse lacks: upgrade")
    recorded = earlier.options if "method" in earlier.options else FIRST_OBJECTIVE | earlier.options
    options = {key: value for key, value in recorded.items() if key in settings.RECORDED}
    if any(key in options and options[key] not in words for key, words in _FILES.items()):
        raise InputError(f"{name} has settings that are damaged")
    _checked(options, name)
    if given.get("size", options.get("size")) != options.get("size"):
        options.pop("max_memory", None)  # It is there only as it can change the details.
    if "backbone" not in options and "backbone" not in given:
        raise InputError(f"{name} was painted with a backbone from a file: give that too, with --backbone")
    for role, what in ("mask", "a mask"), ("protect", "a protected part"), ("init", "a start picture"):
        if role in earlier.inputs and role not in given:
            warnings.warn(f"{name} was painted with {what}; to use it again, give it with --{role}", stacklevel=1)
    if (blend := options.get("blend")) and len(blend) != styles and "blend" not in given:
        warnings.warn(f"the blend of {name} is left out, as it is for {len(blend)} paintings", stacklevel=1)
        del options["blend"]
    return options


def resolve(values: Sequence[Any], keywords: Mapping[str, Any], styles: int) -> StyleOptions:
    """From the arguments of a call, for so many styles."""
    own = StyleOptions(*values, **keywords)
    given = inspect.signature(StyleOptions).bind(*values, **keywords).arguments
    options = (_from_config(Path(own.config)) if own.config else {}) | given
    if options.get("like"):
        options = _from_picture(Path(options["like"]), options, styles) | options
    for key, masks in _OF_MASKS.items():
        if not any(as_list(options.get(name)) for name in masks):
            if given.get(key):
                raise InputError(f"{key} needs a mask")
            options.pop(key, None)
    return StyleOptions.of(options)


def as_config(found: Settings) -> str:
    """A picture's settings for a reader, which serve as a `config` file too."""

    def written(value: Any) -> str:
        if isinstance(value, dict):
            return written(",".join(f"{layer}:{share}" for layer, share in value.items()))
        return json.dumps(value)  # For numbers, text and lists of them, TOML is written as JSON is.

    def plain(text: Any) -> str:
        return ascii(str(text))[1:-1]

    what = {settings.UNFINISHED: "An unfinished picture", settings.SHEET: "A contact sheet"}.get(
        found.kind, "A picture"
    )
    lines = [f"# {what} from demitasse {plain(found.demitasse)}, painted on {plain(found.device)}"]
    lines += [f"# {plain(role)}: {' '.join(map(plain, as_list(own)))}" for role, own in found.inputs.items()]
    set_ones = {key: value for key, value in found.options.items() if value is not None}
    for title, is_chosen in ("Chosen", True), ("By default", False):
        group = [f"{plain(k)} = {written(v)}" for k, v in set_ones.items() if (k in found.chosen) == is_chosen]
        lines += ["", f"# {title}", *group] if group else []
    return "\n".join(lines)
