"""The cost of loading a large model, and of many sizes of input: `python -m benchmarks.nets.costs PROTOTXT WEIGHTS`."""

import json
import multiprocessing
import random
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import psutil

from demitasse import dnn
from demitasse.net.loading import load
from tests.caffe_files import files

READERS = {"dt.load": load, "dnn": dnn.readNetFromCaffe, "OpenCV": cv2.dnn.readNetFromCaffe}


def _loading(who, paths):
    """Seconds, and the growth of the peak memory over the file's size."""
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    _net = READERS[who](*paths)
    seconds, peak = (
        time.perf_counter() - start,
        int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]),
    )
    return seconds, (1024 * peak - before) / Path(paths[1]).stat().st_size


def _pyramid(who):
    """The seconds of 2,000 calls, each at a random size, and the resident bytes after each 500."""
    net, generator, memory, seconds = READERS[who](*files("mtcnn_det1")), random.Random(0), [], 0
    for call in range(2001):
        x = np.ones((1, 3, generator.randint(12, 300), generator.randint(12, 300)), np.float32)
        start = time.perf_counter()
        net.setInput(x)
        net.forward(net.getUnconnectedOutLayersNames())
        seconds += (time.perf_counter() - start) * (call > 0)
        if call and call % 500 == 0:
            memory.append(psutil.Process().memory_info().rss)
    return seconds, memory


def _alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


if __name__ == "__main__":
    loading = {who: min(_alone(_loading, who, sys.argv[1:]) for _ in range(2)) for who in READERS}
    print(json.dumps({"loading": loading, "pyramid": {who: _alone(_pyramid, who) for who in ("dnn", "OpenCV")}}))
