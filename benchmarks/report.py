"""Turns measurements into the tables and the chart of the docs."""

import re
import statistics
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def table(header, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} µs"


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
