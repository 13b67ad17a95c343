"""One run of style transfer, in a process of its own: `python -m benchmarks.style.runs WHO SIZE STEPS [OPTIONS]`.

Prints `Iteration` after each evaluation at the final size, and at the end the losses as JSON, by evaluation. Ours has
the peers' objective. OPTIONS is JSON: `pictures`; and for ours, any of its own, and a loss that is `enough` to stop at.
"""

import contextlib
import json
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
PICTURES = EXAMPLES / "coffee.png", EXAMPLES / "starry_night.jpg"


class _Reached(Exception):
    pass


def _ours(size, steps, pictures=PICTURES, enough=0, **options):
    import demitasse as dt
    from demitasse.options import FIRST_OBJECTIVE

    losses = {}

    def on_step(step):
        if max(step.size) == size:
            print("Iteration", flush=True)
            losses[step.iteration] = step.loss
            if step.loss <= enough:
                raise _Reached

    with contextlib.suppress(_Reached):
        result = dt.stylize(*pictures, size, steps, on_step=on_step, device="cpu", **FIRST_OBJECTIVE, **options)
        losses[len(losses)] = result.loss
    return losses


def _plain(size, steps, pictures=PICTURES):
    import numpy as np
    import torch

    from benchmarks.style import baseline
    from demitasse._support import images
    from demitasse.style.features import weights

    opened = (np.array(images.open_picture(path, size, "")) for path in pictures)
    content, style = (torch.from_numpy(array).permute(2, 0, 1)[None].contiguous() / 255 for array in opened)
    loss, x = baseline.objective(weights.load("vgg16"), content, style), content.clone().requires_grad_()
    step, kept = baseline.stepper(loss, x, history=100), {}
    for count in range(1, steps + 1):
        step()
        print("Iteration", flush=True)
        if count % 20 == 0:
            kept[count] = (x.detach().clamp(0, 1) * 255).round().byte()
    with torch.no_grad():  # After the clock has stopped.
        return {count: loss(picture / 255).item() for count, picture in kept.items()}


def command(who, size, steps, **options):
    return "benchmarks.style.runs", who, size, steps, json.dumps(options, default=str)


if __name__ == "__main__":
    who, size, steps = sys.argv[1], *map(int, sys.argv[2:4])
    print(json.dumps((_ours if who == "demitasse" else _plain)(size, steps, **json.loads(sys.argv[4]))))
