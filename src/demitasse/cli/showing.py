"""Shows a net's outputs: classes, boxes, or what any other blob holds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from demitasse.cli.models import printable
from demitasse.net.limits import show


def _label(number: int, labels: Sequence[str]) -> str:
    return printable(labels[number]) if labels else f"class {number}"


def class_count(y: NDArray[Any]) -> int:
    """Of a blob with one score a class; else 0."""
    return y.size if y.ndim > 1 and y.size == y.shape[1] > 1 else 0


def boxes(y: NDArray[Any], threshold: float, image: Image.Image | None) -> NDArray[Any]:
    """Rows of label, score and corners, best first; in pixels if there is a picture."""
    rows = y.reshape(-1, 7)[:, 1:]
    rows = rows[(rows[:, 0] >= 0) & (rows[:, 1] >= threshold) & np.isfinite(rows).all(1)]
    rows[:, 2:] = rows[:, 2:].clip(0, 1) * (image.size * 2 if image else 1)
    return rows[np.argsort(-rows[:, 1], kind="stable")]


def print_boxes(name: str, rows: NDArray[Any], labels: Sequence[str]) -> None:
    print(f"  {printable(name)}: {len(rows)} {'box' if len(rows) == 1 else 'boxes'}")
    for label, score, *corners in rows:
        print(f"    {score:.4f}  {_label(int(label), labels)}  at {', '.join(f'{edge:.4g}' for edge in corners)}")


def draw_boxes(image: Image.Image, rows: NDArray[Any], labels: Sequence[str]) -> None:
    draw, width = ImageDraw.Draw(image), max(max(image.size) // 300, 2)
    font = ImageFont.load_default(6 * width)
    for label, score, left, top, right, bottom in rows[::-1].tolist():
        draw.rectangle((left, top, max(left, right), max(top, bottom)), outline="lime", width=width)
        text, corner = f"{_label(int(label), labels)}: {score:.2f}", (left + width, max(top - 7 * width, 0))
        draw.text(corner, text, "lime", font, stroke_width=width // 2, stroke_fill="black")


def print_blob(name: str, y: NDArray[Any], top: int, labels: Sequence[str]) -> None:
    """The best classes of a blob with one score a class, and else its range."""
    extent = f", from {y.min():.4g} to {y.max():.4g}" if y.size > 1 else f", {y.item():.6g}" if y.size else ""
    print(f"  {printable(name)}: {show(y.shape)}{extent}")
    if class_count(y):
        for number in np.argsort(-y.ravel(), kind="stable")[:top]:
            print(f"    {y.flat[number]:.4f}  {_label(number, labels)}")
