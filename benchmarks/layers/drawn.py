"""Times MVN and DataNormalizer on shapes that nothing was tuned to: `python -m benchmarks.layers.drawn [SEED]`."""

import json
import math
import random
import sys
from pathlib import Path

from benchmarks.layers import measure, tables
from benchmarks.report import about, fill
from tests.cases import case

DATA = Path(__file__).parents[1] / "results/drawn.json"
SIZES = [round(tables.LEAST * 2.3**n) for n in range(8)]  # Up to 17 million values.
SETTINGS = {
    "mvn": [{}, {"across_channels": True}, {}, {"normalize_variance": False}],
    "data_normalize": [{"steps": steps} for steps in (["center", "stdev"], ["range"], ["returns"], ["additive"])],
}


def cases(seed):
    """Each size once for each layer, with a batch of up to 32 and up to 300 channels."""
    draw = random.Random(seed)
    for layer, settings in SETTINGS.items():
        for size, arguments in zip(SIZES, draw.sample(settings * 2, len(SIZES)), strict=True):
            batch, channels = round(32 ** draw.random()), round(3 * 100 ** draw.random())
            positions = max(math.ceil(size / batch / channels), 16)
            height = math.isqrt(positions)
            is_series = arguments.get("steps") in (["returns"], ["additive"])
            sides = [positions] if is_series else [height, math.ceil(positions / height)]
            yield case(layer, batch, channels, *sides, **arguments)


def main(seed=2027):
    rows = []
    for each in cases(int(seed)):
        for layout in ("contiguous", "channels_last"):
            print(each, layout, file=sys.stderr)
            rows.append(about(each, layout) | measure.time_case(each, layout))
    DATA.write_text(json.dumps({"cases": rows}, indent=1) + "\n")
    fill("benchmarks.md", drawn=tables.summary({"cases": rows}))


if __name__ == "__main__":
    main(*sys.argv[1:])
