"""The tables of the Triton back end."""

from benchmarks.report import BYTES, OURS, PASSES, duration, mean, table, title


def _summary(data):
    rows = []
    for layer in dict.fromkeys(row["layer"] for row in data["cases"]):
        times = [row[PASSES[1]] for row in data["cases"] if row["layer"] == layer]
        rows.append(
            [
                f"`{layer}`",
                *(mean([each[peer] / each[OURS] for each in times]) for peer in ("PyTorch", "torch.compile")),
            ]
        )
    return table(("forward + backward", "against PyTorch eager", "against `torch.compile`"), rows)


def _cases(data):
    def cells(times):
        return *(
            duration(times[name]) for name in (OURS, "PyTorch", "torch.compile")
        ), f"{times[BYTES] / times[OURS]:.0%}"

    rows = [[title(row), row["layout"], *cells(row[PASSES[0]]), *cells(row[PASSES[1]])] for row in data["cases"]]
    return table(
        ("case", "layout", *(cell for name in PASSES for cell in (name, "eager", "compiled", "of copy bandwidth"))),
        rows,
    )


def text(data):
    style = data["style"]
    notes = [data["machine"], "The tests passed." if data["tests passed"] else "**The tests failed.**"]
    notes += [
        f"**{', '.join(row['disagrees'])} disagreed on {title(row)}.**" for row in data["cases"] if row["disagrees"]
    ]
    notes += [f"{data['untimed']} cases were left out for lack of time."] * bool(data["untimed"])
    ours, plain = duration(style[OURS]), duration(style["PyTorch"])
    step = f"A style step ({style['size']}) takes {ours}, and {plain} in plain PyTorch."
    return "\n\n".join([" ".join(notes), _summary(data), _cases(data), step])
