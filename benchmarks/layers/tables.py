"""The tables and the chart of the layers on a CPU."""

import matplotlib.pyplot as plt

from benchmarks.report import BYTES, DOCS, OURS, PASSES, duration, fill, mean, table, title

LEAST = 50_000  # Smaller cases time Python.
NEAR = 1.3  # A case this close to moving its bytes has nothing left to gain.


def _peer(times):
    return min((name for name in times if name not in (OURS, BYTES)), key=times.get)


def _gain(times):
    return times[_peer(times)] / times[OURS]


def _counted(data, layer):
    return [row for row in data["cases"] if row["layer"] == layer and row["size"] >= LEAST]


def summary(data):
    rows = []
    for layer in dict.fromkeys(row["layer"] for row in data["cases"]):
        for name in PASSES:
            times = [row[name] for row in _counted(data, layer)]
            gains = list(map(_gain, times))
            near = sum(each[OURS] <= NEAR * each[BYTES] for each in times)
            eager = mean([each["PyTorch"] / each[OURS] for each in times])
            rows.append(
                [
                    f"`{layer}`",
                    name,
                    mean(gains),
                    f"{min(gains):.2f}×",
                    f"{max(gains):.1f}×",
                    f"{near} of {len(times)}",
                    eager,
                ]
            )
    header = "layer", "pass", "against the fastest peer", "worst", "best", "at memory speed", "against PyTorch eager"
    return table(header, rows)


def _alexnet(data):
    rows = [row for row in data["cases"] if row["layer"] == "lrn" and row["settings"] == "alpha=0.0001"]
    gains = [row[PASSES[1]]["torch.nn.LocalResponseNorm"] / row[PASSES[1]][OURS] for row in rows]
    lines = [[row["shape"], row["layout"], f"{gain:.1f}×"] for row, gain in zip(rows, gains, strict=True)]
    return table(("shape", "layout", "speed-up"), [*lines, ["geometric mean", "", mean(gains)]])


def _costs(data):
    rows = []
    for layer, costs in data["costs"].items():
        largest = [row for row in data["cases"] if row["layer"] == layer and row["size"] == 30_000_000]
        copies = " / ".join(f"{row['forward'][OURS] / row['copy']:.2f}×" for row in largest) or "–"
        small = f"{duration(costs['small call'])} ({costs['small call'] / costs['relu']:.1f}×)"
        memory = f"{max(costs['memory'], 0):.1%}" if "memory" in costs else "–"
        rows.append([f"`{layer}`", copies, memory, small, f"{costs['warm']:.2f}× / {costs['cold']:.1f}×"])
    header = (
        "layer",
        "30 million values, against a copy",
        "extra memory",
        "1,000 values (against `relu`)",
        "start-up, warm / cold",
    )
    return table(header, rows)


def _cases(data):
    def cells(times):
        return duration(times[OURS]), f"{_peer(times)} {duration(times[_peer(times)])}", f"{_gain(times):.1f}×"

    rows = [
        [
            title(row),
            row["layout"],
            *cells(row[PASSES[0]]),
            *cells(row[PASSES[1]]),
        ]
        for row in data["cases"]
    ]
    return table(("case", "layout", PASSES[0], "fastest peer", "gain", PASSES[1], "fastest peer", "gain"), rows)


def _chart(data):
    figure, axes = plt.subplots(
        1, len(data["costs"]), figsize=(12, 3.4), sharex=True, sharey=True, layout="constrained"
    )
    for axis, layer in zip(axes, data["costs"], strict=True):
        for name, colour in zip(PASSES, ("#c4622d", "#27567b"), strict=True):
            for layout, marker in (("contiguous", "o"), ("channels-last", "x")):
                rows = [row for row in data["cases"] if row["layer"] == layer and row["layout"] == layout]
                points = [row["size"] for row in rows], [_gain(row[name]) for row in rows]
                axis.scatter(*points, s=24, color=colour, marker=marker, label=f"{name}, {layout}")
        axis.set(title=layer, xscale="log", yscale="log", xlabel="values")
        axis.axhline(1, color="black", linewidth=0.8)
        axis.axhline(2, color="grey", linewidth=0.8, linestyle=":")
    ticks = 0.25, 0.5, 1, 2, 4, 8, 16
    axes[0].set_yticks(ticks, [f"{tick}×" for tick in ticks])
    axes[0].set_ylabel("speed against the fastest peer")
    axes[0].minorticks_off()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(DOCS / "images/layers.png", dpi=110)


def write(data):
    sections = {"summary": summary, "alexnet": _alexnet, "costs": _costs, "cases": _cases}
    fill("benchmarks.md", machine=data["machine"], **{name: section(data) for name, section in sections.items()})
    _chart(data)
