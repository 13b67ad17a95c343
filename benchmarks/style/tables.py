"""The tables and the chart of style transfer."""

import matplotlib.pyplot as plt

from benchmarks.report import DOCS, OURS, duration, fill, table

PEERS = "neural-style", "PyTorch"


def _size(row):
    return f"{row['size']} px" + ", limited to Haswell's instructions" * row["limited"]


def _steps(data):
    rows = [
        [
            _size(row),
            duration(row[OURS][0]),
            *(f"{duration(row[who][0])} ({row[who][0] / row[OURS][0]:.2f}×)" for who in PEERS),
        ]
        for row in data["steps"]
    ]
    return table(["a step at", OURS, *PEERS], rows)


def _memory(data):
    rows = [
        [
            _size(row),
            *(f"{row[who][1] / 1e9:.2f} GB" for who in (OURS, PEERS[0])),
            f"{row[OURS][1] / row[PEERS[0]][1]:.0%}",
        ]
        for row in data["steps"]
        if not row["limited"]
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


def _by_size(data):
    return sorted(data["runs"].items(), key=lambda item: int(item[0]))


def _runs(data):
    def row(size, ours, baseline):
        goal, loss, total = baseline["curve"][-1][1], ours["curve"][-1][1], baseline["seconds"]
        reached = next(
            (f"{at:.1f} s ({total / at:.1f}×)" for at, value in ours["curve"] if value <= goal), "not reached"
        )
        whole = f"{ours['seconds']:.1f} s ({total / ours['seconds']:.1f}×)"
        return f"{size} px", f"{total:.0f} s", f"{goal:.4f}", reached, whole, f"{loss:.4f} ({loss / goal - 1:+.1%})"

    header = "size", "the baseline", "its loss", "ours reaches that in", "our whole run", "our loss"
    return table(header, [row(size, runs[OURS], runs["baseline"]) for size, runs in _by_size(data)])


def _chart(data):
    figure, axes = plt.subplots(1, len(data["runs"]), figsize=(12, 3.2), layout="constrained", squeeze=False)
    for axis, (size, runs) in zip(axes[0], _by_size(data), strict=True):
        for (who, run), colour in zip(runs.items(), ("#c4622d", "#27567b"), strict=True):
            axis.plot(*zip(*run["curve"], strict=True), color=colour, label=who)
        goal = runs["baseline"]["curve"][-1][1]
        axis.axhline(goal, color="grey", linewidth=0.8, linestyle=":")
        axis.set(title=f"{size} px", xlabel="seconds from the start", xlim=0, ylim=(0.85 * goal, 2 * goal))
    axes[0, 0].set_ylabel("loss")
    axes[0, 0].legend(frameon=False)
    figure.savefig(DOCS / "images/style.png", dpi=110)


def write(data):
    sections = {"steps": _steps, "memory": _memory, "start": _start, "runs": _runs, "features": _features}
    fill("style-speed.md", machine=data["machine"], **{name: section(data) for name, section in sections.items()})
    _chart(data)
