"""Style transfer as pictures grow, and in tiles under a cap on memory: `python -m benchmarks.style.large`."""

import json
import statistics
import tempfile
from itertools import pairwise
from pathlib import Path

from PIL import Image

from benchmarks.report import OURS, duration, fill, table
from benchmarks.style.runs import PICTURES
from benchmarks.style.watching import watch

DATA = Path(__file__).parents[1] / "results/large.json"
PHOTOGRAPH, CAP = (4032, 3024), "3GB"


def _measure(photograph, size, steps, *cap):
    """Its name, its pixels, the seconds of a step, and its peak bytes."""
    run = watch(("benchmarks.style.runs", OURS, size, steps, photograph, *cap))
    name = f"{size}×{size * 3 // 4}" + "".join(f", `--max-memory {limit}`" for limit in cap)
    return name, size * (size * 3 // 4), statistics.median(b - a for a, b in pairwise(run.times)), run.memory


def write(data):
    _, first_pixels, first_seconds, first_memory = data[0]
    rows = [
        [
            *(name, f"{pixels / first_pixels:.1f}×", f"{duration(seconds)} ({seconds / first_seconds:.1f}×)"),
            *(duration(seconds / pixels), f"{memory / 1e9:.2f} GB ({memory / first_memory:.1f}×)"),
        ]
        for name, pixels, seconds, memory in data
    ]
    fill("style-speed.md", large=table(["picture", "pixels", "a step", "a pixel and step", "peak memory"], rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Image.open(PICTURES[0]).resize(PHOTOGRAPH, Image.Resampling.BICUBIC).save(path := Path(folder, "large.jpg"))
        _measure(path, 64, 2)  # Fills the caches.
        data = [_measure(path, *run) for run in ((512, 9), (1620, 5), (PHOTOGRAPH[0], 3, CAP))]
    DATA.write_text(json.dumps(data) + "\n")
    write(data)
