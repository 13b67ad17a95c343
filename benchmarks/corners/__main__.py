"""Other interfaces, options and inputs than the usual ones: `python -m benchmarks.corners [PART ...]`.

A part gives rows of a title, our seconds, and the name and seconds of what they are held against. Parts that are not
named keep their figures.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.corners import commands, layers, nets, style
from benchmarks.report import duration, fill, machine, table

DATA = Path(__file__).parents[1] / "results/corners.json"
PARTS = {
    "layers": layers.rows,
    "nets": nets.against_opencv,
    "int16": nets.in_int16,
    "modules": nets.against_pytorch,
    "style": style.rows,
    "commands": commands.rows,
}


def _table(rows):
    ranked = sorted(rows, key=lambda row: row[3] / row[1])
    cells = [
        (title, duration(ours), f"{who}, {duration(theirs)}", f"{theirs / ours:.2f}×")
        for title, ours, who, theirs in ranked
    ]
    return table(("case", "ours", "held against", "ratio"), cells)


def main(names, folder):
    data = json.loads(DATA.read_text()) if DATA.exists() else {"parts": {}, "machines": {}}
    for name in names:
        data["machines"][name] = machine("torch", "numba", "opencv-python-headless")
        data["parts"][name] = rows = []
        for title, ours, who, theirs in PARTS[name](folder):
            print(f"{title:70} {duration(ours):>9} {duration(theirs):>9} {theirs / ours:6.2f}× {who}", flush=True)
            rows.append((title, ours, who, theirs))
        DATA.write_text(json.dumps(data, indent=1, ensure_ascii=False) + "\n")
    parts = {name: f"{data['machines'][name]}\n\n{_table(rows)}" for name, rows in data["parts"].items()}
    fill("corners.md", **parts)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1:] or PARTS, Path(temporary))
