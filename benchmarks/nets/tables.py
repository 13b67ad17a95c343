"""The tables of Caffe models."""

from benchmarks.report import duration, fill, mean, table

CLASSIFIERS = "alexnet", "googlenet", "squeezenet_v1_1", "resnet50", "mobilenet_ssd"
DETECTORS = "retinaface", "ultraface_rfb320", "wechat_detect", "yufacedetectnet_v1", "mtcnn_det1"
OURS, PEERS = ("dnn", "dt.load", "caffe"), ("OpenCV", "ONNX Runtime", "OpenVINO")


def _rows(data, names):
    return [(name, row) for name in names if name in data["nets"] for row in data["nets"][name]["times"]]


def _summary(data):
    def row(title, names, who):
        gains = [times["OpenCV"] / times[who] for _, times in _rows(data, names)]
        return title, f"`{who}`", mean(gains), f"{min(gains):.2f}×"

    groups = {"five large nets, batch 1 and 16": CLASSIFIERS, "five trained detectors": DETECTORS}
    return table(
        ["nets", "through", "against OpenCV 4", "worst"], [row(*group, who) for group in groups.items() for who in OURS]
    )


def _times(data):
    rows = [
        [
            *(name, "×".join(map(str, times["shape"]))),
            *(duration(times[who]) if who in times else "fails" for who in OURS + PEERS),
            f"{times['OpenCV'] / times['dnn']:.2f}×",
        ]
        for name, times in _rows(data, data["nets"])
    ]
    return table(["net", "input", *(f"`{who}`" for who in OURS), *PEERS, "`dnn` against OpenCV"], rows)


def _conversions(data):
    found = {name: net["conversion"] for name, net in data["nets"].items()}
    rows = [
        [n, ", ".join(c["free"]) or "none", f"{c['difference']:.0e}", "yes" if c["opencv5"] else "no"]
        for n, c in found.items()
    ]
    return table(["net", "free axes", "difference in ONNX Runtime", "runs in OpenCV 5"], rows)


def _costs(data):
    loading = [
        [who, duration(seconds), f"{share:.1f}× the file"] for who, (seconds, share) in data["costs"]["loading"].items()
    ]
    pyramid = [
        [who, duration(seconds), ", ".join(f"{size / 1e6:.0f}" for size in memory)]
        for who, (seconds, memory) in data["costs"]["pyramid"].items()
    ]
    headers = (
        ["loading AlexNet, 244 MB", "time", "peak memory"],
        ["2,000 calls at random sizes", "time", "MB after each 500"],
    )
    return f"{table(headers[0], loading)}\n\n{table(headers[1], pyramid)}"


def write(data):
    sections = {"summary": _summary, "times": _times, "conversions": _conversions, "costs": _costs}
    fill("caffe-speed.md", machine=data["machine"], **{name: section(data) for name, section in sections.items()})
