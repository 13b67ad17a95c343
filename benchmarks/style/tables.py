"""The tables and the chart of style transfer."""

import matplotlib.pyplot as plt

from benchmarks.report import DOCS, OURS, duration, fill, mean, table

PEERS, IN_FLOAT32 = ("neural-style", "PyTorch"), "in float32"


def _steps(data):
    rows = [
        [
            f"{row['size']} px",
            duration(row[OURS][0]),
            *(f"{duration(row[who][0])} ({row[who][0] / row[OURS][0]:.2f}×)" for who in (IN_FLOAT32, *PEERS)),
        ]
        for row in data["steps"]
    ]
    return table(["a step at", OURS, IN_FLOAT32, *PEERS], rows)


def _memory(data):
    rows = [
        [
            f"{row['size']} px",
            *(f"{row[who][1] / 1e9:.2f} GB" for who in (OURS, PEERS[0])),
            f"{row[OURS][1] / row[PEERS[0]][1]:.0%}",
        ]
        for row in data["steps"]
    ]
    return table(["peak memory at", OURS, PEERS[0], "share"], rows)


def _start(data):
    ours, peer = data["start"].values()
    return f"{ours:.1f} s, which is {ours / peer:.0%} of neural-style's {peer:.1f} s."


def _features(data):
    rows = [
        [
            *("×".join(map(str, row["shape"])), duration(row[OURS])),
            f"{duration(row['torchvision'])} ({row['torchvision'] / row[OURS]:.2f}×)",
            *(f"{error:.0e}" for error in row["errors"]),
        ]
        for row in data["features"]
    ]
    return table(["batch", OURS, "torchvision", "features differ by", "gradients by"], rows)


def _first(data):
    rows = [[who, *(f"{seconds:.1f} s" for seconds in times)] for who, times in data["first"].items()]
    return table(["a command of two steps", "with no compiled kernels", "with them"], rows)


def _precision(data):
    rows = [
        [row["pair"], f"{row['float32']:.4f}", f"{row['int16']:.4f} ({row['int16'] / row['float32'] - 1:+.1%})"]
        for row in data["precision"]
    ]
    return table(["the final loss", "in float32", "in int16"], rows)


def _races(data):
    return [(size, race) for size in sorted(data["runs"], key=int) for race in data["runs"][size]]


def _runs(data):
    rows, gains = [], []
    for size, race in _races(data):
        (total, goal), (seconds, loss) = race["baseline"][-1], race[OURS][-1]
        gains.append(total / seconds if loss <= goal else None)
        reached = (
            f"{seconds:.1f} s ({gains[-1]:.1f}×)" if gains[-1] else f"no: {loss / goal - 1:+.1%} after {seconds:.0f} s"
        )
        rows.append([f"{size} px", race["pair"], f"{total:.0f} s", f"{goal:.4f}", reached])
    overall = [["**mean**", "", "", "", f"**{mean(gains)}**"]] if all(gains) else []
    return table(["size", "pair", "the baseline", "its loss", "ours reaches that in"], rows + overall)


def _chart(data):
    figure, axes = plt.subplots(len(data["runs"]), 3, figsize=(12, 3 * len(data["runs"])), layout="constrained")
    for axis, (size, race) in zip(axes.flat, _races(data), strict=True):
        for who, colour in (OURS, "#c4622d"), ("baseline", "#27567b"):
            axis.plot(*zip(*race[who], strict=True), color=colour, label=who)
        goal = race["baseline"][-1][1]
        axis.axhline(goal, color="grey", linewidth=0.8, linestyle=":")
        axis.set(
            title=f"{race['pair']}; {size} px", xlabel="seconds", ylabel="loss", xlim=0, ylim=(0.85 * goal, 2 * goal)
        )
    axes.flat[0].legend(frameon=False)
    figure.savefig(DOCS / "images/style.png", dpi=90)


def write(data):
    sections = {"steps": _steps, "memory": _memory, "start": _start, "first": _first, "precision": _precision}
    sections |= {"runs": _runs, "features": _features}
    fill("style-speed.md", machine=data["machine"], **{name: section(data) for name, section in sections.items()})
    _chart(data)
