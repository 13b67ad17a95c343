"""Times the layers on the CPU, and writes the data, tables and chart: `python -m benchmarks.layers [LAYER ...]`."""

import json
import sys
from pathlib import Path

from benchmarks.layers import costs, measure, tables
from benchmarks.report import about, machine
from tests.cases import TIMED

DATA = Path(__file__).parents[1] / "results/layers.json"
LIBRARIES = "torch", "numba", "numpy", "onnxruntime", "openvino"


def main(names):
    """Layers that are not named keep their figures."""
    data = json.loads(DATA.read_text()) if DATA.exists() else {"cases": [], "costs": {}}
    for layer in names or costs.CALLS:
        data["costs"][layer] = costs.measure(layer)
        rows = [row for row in data["cases"] if row["layer"] != layer]
        for case in (case for case in TIMED if case.layer == layer):
            for layout in ("contiguous", "channels_last"):
                print(case, layout, file=sys.stderr)
                rows.append(about(case, layout) | measure.time_case(case, layout))
        data |= {
            "machine": machine(*LIBRARIES),
            "cases": sorted(rows, key=lambda row: list(costs.CALLS).index(row["layer"])),
        }
        DATA.write_text(json.dumps(data, indent=1) + "\n")
    tables.write(data)


main(sys.argv[1:])
