"""Times the drop-in norms beside torch.nn and `torch.compile`: `python -m benchmarks.layers.norms`."""

import copy
import json
import sys
from pathlib import Path

import torch

import demitasse as dt
from benchmarks.layers import torch_peers
from benchmarks.report import OURS, duration, fill, machine, mean, table
from benchmarks.timing import agrees, forward_and_backward, race
from examples.accelerate import style_net, trainer
from tests.cases import arrange

DATA = Path(__file__).parents[1] / "results/norms.json"
PEERS = "torch.nn", "torch.compile"
LAYOUTS = {"contiguous": torch.contiguous_format, "channels-last": torch.channels_last}
# Johnson's net at 256 px and on one larger picture; Stable Diffusion's U-Net at 512 px, and its decoder.
SHAPES = {
    "InstanceNorm2d": [(4, 32, 256, 256), (4, 64, 128, 128), (4, 128, 64, 64), (1, 32, 480, 640), (1, 128, 120, 160)],
    "GroupNorm": [
        *[(2, 320, 64, 64), (2, 640, 32, 32), (2, 960, 32, 32), (2, 1280, 16, 16), (2, 2560, 8, 8)],
        *[(1, 512, 64, 64), (1, 256, 256, 256), (1, 128, 512, 512)],
    ],
}


def _time_norm(name, shape, layout):
    (theirs,) = torch_peers.norm(shape, 32 if name == "GroupNorm" else 0)
    torch.compiler.reset()
    modules = {OURS: dt.accelerate(copy.deepcopy(theirs)), PEERS[0]: theirs, PEERS[1]: torch.compile(theirs)}
    x = arrange(torch.randn(shape), layout.replace("-", "_"))
    calls = {who: forward_and_backward(module, x) for who, module in modules.items()}
    for who in PEERS:
        if not agrees(calls[who]()[0], calls[OURS]()[0]):
            raise AssertionError(f"{who} differs from demitasse on {name} {shape}")
    return {"norm": name, "shape": "×".join(map(str, shape)), "layout": layout} | race(calls, always=[OURS])


def _time_training(layout):
    model, pictures = style_net().to(memory_format=LAYOUTS[layout]), torch.rand(4, 3, 256, 256)
    models = {PEERS[0]: model, OURS: dt.accelerate(copy.deepcopy(model))}
    pictures = pictures.contiguous(memory_format=LAYOUTS[layout])
    return race({who: trainer(each, pictures) for who, each in models.items()}, always=list(models))


def _gain(row):
    return min(row[who] for who in PEERS) / row[OURS]


def _write(data):
    rows, gains = data["cases"], list(map(_gain, data["cases"]))
    lines = [
        [
            f"`{row['norm']}`",
            row["shape"],
            row["layout"],
            *(duration(row[who]) for who in (OURS, *PEERS)),
            f"{gain:.2f}×",
        ]
        for row, gain in zip(rows, gains, strict=True)
    ]
    header = "norm", "shape", "layout", "ours", "torch.nn", "`torch.compile`", "against the faster"
    summary = f"{data['machine']} The geometric mean is {mean(gains)}, and the worst {min(gains):.2f}×."
    steps = [
        [layout, duration(times[PEERS[0]]), duration(times[OURS]), f"{times[PEERS[0]] / times[OURS]:.2f}×"]
        for layout, times in data["training"].items()
    ]
    training = table(("layout", "before", "after `accelerate`", "gain"), steps)
    fill("benchmarks.md", norms=f"{summary}\n\n{table(header, lines)}", training=training)


def main():
    data = {"machine": machine("torch", "numba"), "cases": []}
    for name, shapes in SHAPES.items():
        for shape in shapes:
            for layout in LAYOUTS:
                data["cases"].append(row := _time_norm(name, shape, layout))
                print(name, shape, layout, duration(row[OURS]), f"{_gain(row):.2f}×", file=sys.stderr)
    data["training"] = {layout: _time_training(layout) for layout in LAYOUTS}
    DATA.write_text(json.dumps(data, indent=1, ensure_ascii=False) + "\n")
    _write(data)


if __name__ == "__main__":
    main()
