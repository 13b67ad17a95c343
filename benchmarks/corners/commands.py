"""Each command from start to end, and the page from the click to the picture."""

import shutil
import subprocess
import sys
import time

from playwright.sync_api import sync_playwright

import demitasse as dt
from benchmarks.nets.models import random_weights
from benchmarks.style.runs import PICTURES
from tests.caffe_files import files
from tests.web.test_page import paint_and_download, serving


def _seconds(*arguments, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return min(times)


def _page(folder):
    """The second picture of each."""
    with serving(folder) as address, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for size in (64, 224):
            page.goto(address)
            page.locator(".gallery-item, .tr-body").first.click()
            page.locator("#photograph img").wait_for()
            page.get_by_label("number input for Size").fill(str(size))
            start = time.perf_counter()
            paint_and_download(page, "Done.")
            middle = time.perf_counter()
            dt.stylize(*PICTURES, size)
    return "the page, at 224 px", middle - start, "`dt.stylize`", time.perf_counter() - middle


def rows(folder):
    detector, large = files("retinaface"), random_weights("resnet50", folder)
    brief = "--size", 97, "--iterations", 1
    commands = {
        "`info`": ["info"],
        "`inspect`, ResNet-50": ["inspect", large[0]],
        "`run`, RetinaFace": ["run", *detector, "-i", PICTURES[0]],
        "`run`, ResNet-50": ["run", *large, "-i", PICTURES[0]],
        "`run`, ResNet-50, 20 pictures": ["run", *large, *["-i", PICTURES[0]] * 20],
        "`time`, RetinaFace": ["time", *detector],
        "`stylize`, one step at 97 px": ["stylize", *PICTURES, *brief, "-o", folder / "out.png"],
        "`save-style`": ["save-style", PICTURES[1], "-o", folder / "style.safetensors"],
    }
    yield "`--help`", _seconds("-m", "demitasse", "--help"), "importing Typer", _seconds("-c", "import typer")
    floor = "importing PyTorch", _seconds("-c", "import torch")
    for title, arguments in commands.items():
        yield title, _seconds("-m", "demitasse", *arguments), *floor
    for name, ending in (("mtcnn_det3", "onnx"), ("retinaface", "pt2")):
        command = "-m", "demitasse", "convert", *files(name), "-o", folder / f"net.{ending}"
        yield f"`convert`, {name} to `.{ending}`", _seconds(*command, repeats=1), *floor
    yield _page(folder)
