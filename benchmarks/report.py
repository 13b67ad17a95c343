"""Turns measurements into the tables and the chart of the docs."""

import platform
import re
import statistics
from importlib.metadata import version
from pathlib import Path

import torch

from demitasse import backends

DOCS = Path(__file__).parent.parent / "docs"
OURS, BYTES = "demitasse", "moving the bytes"
PASSES = "forward", "forward + backward"


def machine(*libraries):
    versions = ", ".join(f"{name} {version(name)}" for name in libraries)
    processor = backends.describe("numba").partition("; ")[2]
    return f"{torch.get_num_threads()} threads of a {processor}; {platform.system()}; {versions}."


def about(case, layout):
    """What a row of data says of its case."""
    shape = "×".join(map(str, case.shape))
    return {
        "layer": case.layer,
        "shape": shape,
        "size": case.size,
        "settings": case.settings,
        "layout": layout.replace("_", "-"),
    }


def title(row):
    return f"`{row['layer']}` {row['shape']} {row['settings']}".strip()


def table(header, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def duration(seconds):
    unit, scale = next(
        (unit, scale)
        for unit, scale in (("s", 1), ("ms", 1e3), ("µs", 1e6))
        if seconds * scale >= 0.9995 or scale == 1e6
    )
    return f"{seconds * scale:.3g} {unit}"


def mean(values):
    return f"{statistics.geometric_mean(values):.2f}×"


def fill(page, **sections):
    """Replace what stands between `<!-- name -->` and `<!-- end -->` in a page."""
    text = (DOCS / page).read_text()
    for name, content in sections.items():
        pattern = f"(?s)(?<=<!-- {name} -->).*?(?=<!-- end -->)"
        text, found = re.subn(pattern, lambda _, content=content: f"\n{content}\n", text)
        if not found:
            raise LookupError(f"{page} has no section {name!r}")
    (DOCS / page).write_text(text)
