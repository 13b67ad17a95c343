"""Judges default runs beside those of version 0.2.0: `python -m benchmarks.looks [PART ...]`.

The parts are `held-out`, `tuning`, `neighbors` and `seamless`; those that are not named keep their figures. The
pictures, and a contact sheet of each part, go into `out/looks`.
"""

import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

from benchmarks.looks import measures, pairs, tables
from benchmarks.report import OURS, machine
from benchmarks.style.watching import watch

ROOT = Path(__file__).parents[2]
DATA, OUT = ROOT / "benchmarks/results/looks.json", ROOT / "out/looks"
RELEASE_COMMIT = "b08056b"
TEXTURES = ("starry_night", "512"), ("great_wave", "480x270"), ("specimen", "333x250")


def _unpack_release():
    archive = subprocess.run(["git", "archive", RELEASE_COMMIT, "src"], cwd=ROOT, capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(OUT / tables.RELEASE, filter="data")


def _seconds(who, *arguments):
    """Of a whole command."""
    source = OUT / tables.RELEASE / "src" if who == tables.RELEASE else ROOT / "src"
    return watch(("demitasse", "stylize", *arguments), {"PYTHONPATH": str(source)}).end


def _compared(part, chosen, *flags):
    rows, sheet = [], []
    for names in chosen:
        inputs, row = (pairs.photograph(names[0]), pairs.painting(names[1])), {"pair": ", ".join(names)}
        sheet.append([("the photograph", inputs[0]), ("the painting", inputs[1])])
        for who, own in (tables.RELEASE, ()), (OURS, flags):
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


PARTS = {
    "held-out": lambda: _compared("held-out", pairs.HELD_OUT),
    "tuning": lambda: _compared("tuning", pairs.TUNING),
    "neighbors": lambda: _compared("neighbors", pairs.HELD_OUT[::3], "--method", "neighbors"),
    "seamless": _seamless,
}


def main(parts):
    data = json.loads(DATA.read_text()) if DATA.exists() else {}
    _unpack_release()
    for who in tables.RELEASE, OURS:  # Fills the caches.
        _seconds(who, pairs.photograph("cat"), pairs.painting("abbey"), "--iterations", 2, "-o", OUT / "first.png")
    for part in parts or PARTS:
        data |= {part: PARTS[part](), "machine": machine("torch", "numba")}
        DATA.write_text(json.dumps(data, indent=1) + "\n")
    tables.write(data)


if __name__ == "__main__":
    main(sys.argv[1:])
