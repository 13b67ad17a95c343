"""Judges default runs beside those of version 0.2.0: `python -m benchmarks.looks [PART ...]`.

The parts are `held-out`, `tuning`, `neighbors`, `seamless`, `large` and `print`; those that are not named keep their
figures. The pictures, and a contact sheet of each part, go into `out/looks`.
"""

import json
import sys
from pathlib import Path

from PIL import Image, ImageOps

from benchmarks.looks import measures, pairs, tables
from benchmarks.report import OURS, machine
from benchmarks.style.release import RELEASE, stylize

ROOT = Path(__file__).parents[2]
DATA, OUT = ROOT / "benchmarks/results/looks.json", ROOT / "out/looks"
TEXTURES = ("starry_night", "512"), ("great_wave", "480x270"), ("specimen", "333x250")


def _seconds(who, *arguments):
    return stylize(who, *arguments).end


def _compared(part, chosen, *flags):
    rows, sheet = [], []
    for names in chosen:
        inputs, row = (pairs.photograph(names[0]), pairs.painting(names[1])), {"pair": ", ".join(names)}
        sheet.append([("the photograph", inputs[0]), ("the painting", inputs[1])])
        for who, own in (RELEASE, ()), (OURS, flags):
            path = OUT / f"{part}-{names[0]}-{names[1]}-{who}.png"
            seconds = _seconds(who, *inputs, *own, "-o", path)
            row[who] = measures.measure(path, *inputs) | {"seconds": seconds}
            sheet[-1].append((who, path))
        print(row, file=sys.stderr)
        rows.append(row)
    tables.contact_sheet(sheet, OUT / f"{part}.png")
    return rows


def _seamless():
    rows = []
    for name, size in TEXTURES:
        path = OUT / f"seamless-{name}.png"
        _seconds(OURS, "--texture", pairs.painting(name), "--seamless", "--size", size, "-o", path)
        rows.append({"painting": name, "size": size, "joins": measures.joins(path)})
    return rows


def _large():
    rows = []
    for names in pairs.LARGE:
        inputs, row = (pairs.photograph(names[0]), pairs.painting(names[1])), {"pair": ", ".join(names)}
        for who in RELEASE, OURS:
            path = OUT / f"large-{names[0]}-{names[1]}-{who}.png"
            seconds = _seconds(who, *inputs, "--size", 2048, "-o", path)
            reduced = measures.measure(path, *inputs, side=512)["style left"]
            row[who] = measures.measure(path, *inputs) | {"style left at 512 px": reduced, "seconds": seconds}
        print(row, file=sys.stderr)
        rows.append(row)
    return rows


def _print():
    """A photograph of a phone's size, beside the release's time for it at 512 px."""
    (photograph, painting), large = pairs.LARGE[0], OUT / "phone.jpg"
    ImageOps.fit(Image.open(pairs.photograph(photograph)), (4032, 3024)).save(large, quality=95)
    small = _seconds(RELEASE, large, pairs.painting(painting), "-o", OUT / "first.png")
    run = stylize(
        OURS, large, pairs.painting(painting), "--size", "full", "--max-memory", "3GB", "-o", OUT / "print.jpg"
    )
    return {"seconds": run.end, "memory": run.memory, "release at 512 px": small}


PARTS = {
    "held-out": lambda: _compared("held-out", pairs.HELD_OUT),
    "tuning": lambda: _compared("tuning", pairs.TUNING),
    "neighbors": lambda: _compared("neighbors", pairs.HELD_OUT[::3], "--method", "neighbors"),
    "seamless": _seamless,
    "large": _large,
    "print": _print,
}


def main(parts):
    data = json.loads(DATA.read_text()) if DATA.exists() else {}
    OUT.mkdir(parents=True, exist_ok=True)
    for who in RELEASE, OURS:  # Fills the caches.
        _seconds(who, pairs.photograph("cat"), pairs.painting("abbey"), "--iterations", 2, "-o", OUT / "first.png")
    for part in parts or PARTS:
        data |= {part: PARTS[part](), "machine": machine("torch", "numba")}
        DATA.write_text(json.dumps(data, indent=1) + "\n")
    tables.write(data)


if __name__ == "__main__":
    main(sys.argv[1:])
