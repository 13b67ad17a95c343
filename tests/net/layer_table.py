"""Rewrites the table of Caffe's layer types in the docs, from the code: `python -m tests.net.layer_table`."""

from benchmarks import report
from demitasse.net.layers import FAMILIES
from demitasse.net.layers.base import BUILT_IN


def table():
    rows = [
        [
            family.__doc__,
            ", ".join(f"`{name}`" for name in kind.names),
            kind.section and f"`{kind.section}`",
            kind.__doc__ or "",
        ]
        for family in FAMILIES
        for kind in dict.fromkeys(BUILT_IN.values())
        if kind.__module__ == family.__name__
    ]
    return report.table(["family", "type", "settings", "note"], rows)


if __name__ == "__main__":
    report.fill("caffe-layers.md", types=table())
