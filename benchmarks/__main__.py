"""Times the layers on the CPU, and writes the data, the tables and the chart: `python -m benchmarks [LAYER ...]`."""

import json
import sys
from pathlib import Path

from benchmarks import costs, layers, layers_report
from benchmarks.report import about, machine
from tests.cases import TIMED

DATA = Path(__file__).parent / "results/layers.json"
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
                rows.append(about(case, layout) | layers.time_case(case, layout))
        data |= {
            "machine": machine(*LIBRARIES),
            "cases": sorted(rows, key=lambda row: list(costs.CALLS).index(row["layer"])),
        }
        DATA.write_text(json.dumps(data, indent=1) + "\n")
    layers_report.write(data)


main(sys.argv[1:])
