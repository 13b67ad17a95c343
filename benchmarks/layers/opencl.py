"""Times the OpenCL back end beside PyTorch eager, and writes a table: `python -m benchmarks.layers.opencl`."""

import json
from pathlib import Path

import torch

import demitasse as dt
from benchmarks.layers import torch_peers
from benchmarks.report import OURS, about, fill, mean, table
from benchmarks.timing import agrees, race
from demitasse.backends.opencl import host
from tests.cases import TIMED

LARGE = 1_000_000


def _time(case, layout):
    x = case.input(layout=layout).requires_grad_()
    ways = {OURS: case, **dict(enumerate(getattr(torch_peers, case.layer)(case.shape, **case.arguments)))}
    dy = torch.randn_like(case(x))
    calls = {name: lambda way=way: torch.autograd.grad(way(x), x, dy)[0] for name, way in ways.items()}
    if not agrees(calls[OURS](), calls[0]()):
        raise AssertionError(f"PyTorch differs from demitasse on {case}")
    times = race(calls, always=[OURS])
    return about(case, layout) | {OURS: times.pop(OURS), "PyTorch": min(times.values())}


def main():
    with dt.use_backend("opencl"):
        rows = [
            _time(case, layout) for case in TIMED if case.size >= LARGE for layout in ("contiguous", "channels_last")
        ]
    device = host.device()
    machine = f"{device.name}, {device.handle.max_compute_units} compute units; driver {device.handle.driver_version}."
    data = {"machine": machine, "cases": rows}
    (Path(__file__).parents[1] / "results/opencl.json").write_text(
        json.dumps(data, indent=1, ensure_ascii=False) + "\n"
    )
    groups = {f"`{row['layer']}`": [other for other in rows if other["layer"] == row["layer"]] for row in rows} | {
        "all": rows
    }
    gains = {name: [row["PyTorch"] / row[OURS] for row in group] for name, group in groups.items()}
    lines = [[name, len(each), mean(each), f"{min(each):.2f}×"] for name, each in gains.items()]
    fill("benchmarks.md", opencl=machine + "\n\n" + table(("layer", "cases", "against PyTorch eager", "worst"), lines))


if __name__ == "__main__":
    main()
