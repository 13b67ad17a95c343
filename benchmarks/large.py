"""Style transfer on large pictures: a photograph in tiles under a memory cap, and growth with the size."""

import statistics
from itertools import pairwise

from PIL import Image

from benchmarks.report import OURS
from benchmarks.style_runs import PICTURES

PHOTOGRAPH, CAP = (4032, 3024), "3GB"


def measure(watch, folder):
    """For each run: its name, its pixels, the seconds of a step, and its peak bytes."""
    Image.open(PICTURES[0]).resize(PHOTOGRAPH, Image.Resampling.BICUBIC).save(photograph := folder / "large.jpg")
    rows = []
    for size, steps, cap in (512, 9, ()), (1620, 9, ()), (PHOTOGRAPH[0], 3, (CAP,)):
        run = watch(("benchmarks.style_runs", OURS, size, steps, photograph, *cap))
        name = f"{size}×{size * 3 // 4}" + "".join(f", `--max-memory {limit}`" for limit in cap)
        rows.append(
            [name, size * (size * 3 // 4), statistics.median(b - a for a, b in pairwise(run.times)), run.memory]
        )
        print(rows[-1], flush=True)
    return rows
