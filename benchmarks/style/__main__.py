"""Times style transfer beside its peers: `python -m benchmarks.style [PART ...]`.

It needs neural-style installed beside this package. The parts are `steps`, `start`, `first`, `features`, `precision`,
and a size, for whole runs beside the baseline. Those that are not named keep their figures.
"""

import json
import statistics
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import torch

from benchmarks.looks import pairs
from benchmarks.report import OURS, machine
from benchmarks.style import modules, runs, tables
from benchmarks.style.release import RELEASE, stylize
from benchmarks.style.runs import PICTURES
from benchmarks.style.watching import watch
from demitasse.style.features import weights
from demitasse.style.optim import lbfgs

DATA = Path(__file__).parents[1] / "results/style.json"
SIZES = 256, 512, 1024
RUN_SIZES, ROUNDS = (256, 512), 2
PAIRS = ("flower", "night_cafe"), ("motorcycle", "composition_vii"), ("temple", "wheat_field")  # None was tuned on.


def _write_weights(folder):
    """Ours, for neural-style's BGR from 0 to 255; without the classifier, which it would only load and drop."""
    tensors, stdev = weights.load("vgg16"), torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
    tensors["features.0.weight"] = (tensors["features.0.weight"] / stdev / 255).flip(1)
    torch.save(tensors, folder / "vgg16.pth")


def _command(who, size, steps, folder):
    if who == tables.IN_FLOAT32:
        return runs.command(OURS, size, steps, precision="float32")
    if who != "neural-style":
        return runs.command(who, size, steps)
    # Adam is its quicker and smaller optimiser; its CPU back ends all run the same code.
    settings = "-gpu c -optimizer adam -init image -disable_check -print_iter 1 -save_iter 0".split()  # noqa: SIM905
    files = "-content_image", PICTURES[0], "-style_image", PICTURES[1], "-model_file", folder / "vgg16.pth"
    sizes = "-image_size", size, "-num_iterations", steps, "-output_image", folder / "out.png"
    return "neural_style.neural_style", *settings, *files, *sizes


def _steps(size, folder):
    """Seconds a step and peak bytes. Ours is timed once its history is full, and the peers before theirs has grown."""
    timed, found = 3 if size > 512 else 7, {}
    for _ in range(ROUNDS):
        for who in OURS, tables.IN_FLOAT32, *tables.PEERS:
            run = watch(_command(who, size, timed + (lbfgs.HISTORY + 1 if who not in tables.PEERS else 2), folder))
            seconds = statistics.median(b - a for a, b in pairwise(run.times[-timed - 1 :]))
            found.setdefault(who, []).append((seconds, run.memory))
            print(size, who, found[who][-1], file=sys.stderr)
    best = {who: map(min, zip(*rounds, strict=True)) for who, rounds in found.items()}
    return {"size": size, **{who: list(figures) for who, figures in best.items()}}


def _start(folder):
    ours = "demitasse", "stylize", *PICTURES, "--scales", 1, "--iterations", 1, "-o", folder / "out.png"
    commands = {OURS: (ours, "step 1 "), "neural-style": (_command("neural-style", 512, 1, folder), "Iteration")}
    rounds = [[watch(command, mark=mark).times[0] for command, mark in commands.values()] for _ in range(4)]
    return dict(zip(commands, map(min, zip(*rounds, strict=True)), strict=True))


def _first(folder):
    """A command of two steps with no compiled kernels, and then with them."""
    found = {}
    for who in RELEASE, OURS:
        cache = {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
        found[who] = [
            stylize(who, *PICTURES, "--iterations", 2, "-o", folder / "out.png", **cache).end for _ in range(2)
        ]
    return found


def _curve(who, size, steps, names, **options):
    """Seconds and losses."""
    pictures = pairs.photograph(names[0]), pairs.painting(names[1])
    run = watch(runs.command(who, size, steps, pictures=pictures, **options))
    curve = [(round(run.times[int(count) - 1], 2), loss) for count, loss in json.loads(run.last_line).items()]
    print(size, who, names, len(run.times), curve[-1], file=sys.stderr)
    return curve


def _race(size, names):
    baseline = _curve("PyTorch", size, 300, names)
    return {
        "pair": ", ".join(names),
        "baseline": baseline,
        OURS: _curve(OURS, size, 300, names, enough=baseline[-1][1]),
    }


def _precision(names):
    losses = {kind: _curve(OURS, 256, 150, names, precision=kind)[-1][1] for kind in ("float32", "int16")}
    return {"pair": ", ".join(names), **losses}


def main(parts):
    data = json.loads(DATA.read_text()) if DATA.exists() else {"runs": {}}
    watch(_command(OURS, 64, 2, None))  # Fills the caches.
    with tempfile.TemporaryDirectory() as name:
        _write_weights(folder := Path(name))
        for part in parts or ["steps", "start", "first", "features", "precision", *map(str, RUN_SIZES)]:
            if part == "steps":
                data["steps"] = [*(_steps(size, folder) for size in SIZES)]
            elif part == "start":
                data["start"] = _start(folder)
            elif part == "first":
                data["first"] = _first(folder)
            elif part == "precision":
                data["precision"] = list(map(_precision, PAIRS))
            elif part == "features":
                data["features"] = list(modules.rows())
            else:
                data["runs"][part] = [_race(int(part), names) for names in PAIRS]
            data["machine"] = machine("torch", "numba", "neural-style")
            DATA.write_text(json.dumps(data) + "\n")
    tables.write(data)


if __name__ == "__main__":
    main(sys.argv[1:])
