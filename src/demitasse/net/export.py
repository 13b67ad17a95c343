"""Writes a net as ONNX or as a `torch.export` program, once what is written has been seen to agree with it."""

import contextlib
import io
import logging
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse._support.extras import need
from demitasse._support.files import replacing
from demitasse.net.layers.detection import detection_blobs
from demitasse.net.layers.recurrent import RNN
from demitasse.net.limits import Shape
from demitasse.net.module import Net

Shapes = list[Shape]  # One for each input.
Run = Callable[[Sequence[Tensor]], Sequence[Tensor]]
_TOLERANCE = 1e-3  # Of an output's largest value.
_ONNX_OPSET = 18


class _Positional(torch.nn.Module):
    def __init__(self, net: Net) -> None:
        super().__init__()
        self.net = net

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.net(*inputs).values())


def _resized(shapes: Shapes, batch: int | None = None, added: int = 0) -> Shapes:
    return [(batch or s[0], *s[1:2], *(side + added * (len(s) == 4) for side in s[2:])) if s else s for s in shapes]


def _fits(net: Net, shapes: Shapes) -> bool:
    with contextlib.suppress(ValueError):
        return bool(net.shapes(*shapes))
    return False


def _attempts(net: Net, usual: Shapes) -> Iterator[tuple[dict[int, str], list[Shapes]]]:
    """The axes to leave free, from the most to none, each with shapes to check. The first is the one to trace."""
    # An axis of 1 would be taken for fixed.
    batches = [_resized(usual, n) for n in (2, 1, 3)] if len({shape[:1] for shape in usual}) == 1 else []
    batches = batches if all(_fits(net, shapes) for shapes in batches) else []
    base = batches[1] if batches else usual
    sizes = [s for s in (_resized(base, added=n) for n in (64, 5, 18)) if s != base and _fits(net, s)]
    if sizes and batches:
        yield {0: "batch", 2: "height", 3: "width"}, batches + sizes
    if sizes:
        yield {2: "height", 3: "width"}, [base, *sizes]
    if batches:
        yield {0: "batch"}, batches
    yield {}, [usual]


def _samples(shapes: Shapes) -> list[Tensor]:
    """As labels and indices, they are all 0."""
    generator = torch.Generator().manual_seed(0)
    return [torch.rand(shape, generator=generator, dtype=torch.float32, device="cpu") for shape in shapes]


def _difference(got: Tensor, expected: Tensor) -> float:
    """The largest, as a share of the largest value."""
    if got.shape != expected.shape:
        return math.inf
    differs = (got != expected) & ~(got.isnan() & expected.isnan())
    # Rounding can turn a close choice of class the other way.
    if differs.sum() <= 1e-3 * differs.numel() * (expected == expected.round()).all():
        return 0
    return ((got - expected)[differs].abs().max() / expected.nan_to_num(0, 0, 0).abs().max()).nan_to_num(1).item()


def _box_difference(got: Tensor, expected: Tensor) -> float:
    """Noise gives many boxes of nearly one score, which rounding reorders and picks among: nine in ten must match."""
    distances = torch.cdist(got[0, 0], expected[0, 0], math.inf)
    return max(distances.amin(axis).quantile(0.9, interpolation="higher").nan_to_num(1).item() for axis in (0, 1))


def _check(net: Net, run: Run, inputs: Sequence[Tensor]) -> float:
    for layer in net.modules():
        if isinstance(layer, RNN):
            layer.state = []
    worst, detections = 0.0, detection_blobs(net.modules())
    for (name, expected), got in zip(net(*inputs).items(), run(inputs), strict=True):
        worst = max(worst, (_box_difference if name in detections else _difference)(got, expected))
        if worst > _TOLERANCE:
            raise InputError(f"its output {name!r} differs from the net's by {worst:.2g} of its largest value")
    return worst


def _axes(shapes: Shapes, free: dict[int, Any]) -> tuple[tuple[dict[int, Any], ...]]:
    return (tuple({axis: v for axis, v in free.items() if axis == 0 < len(s) or len(s) == 4} for s in shapes),)


def _as_onnx(program: Any, net: Net, axes: Any) -> tuple[bytes, Run]:
    runtime = need("onnxruntime", "onnx", "Converting to ONNX")
    outputs = [f"{name}_out" if name in net.inputs else name for name in net.outputs]
    written = torch.onnx.export(
        program,
        input_names=list(net.inputs),
        output_names=outputs,
        opset_version=_ONNX_OPSET,
        dynamic_shapes=axes,
        verbose=False,
    )
    assert written
    for node in written.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with local paths.
    data, options = written.model_proto.SerializeToString(), runtime.SessionOptions()
    options.log_severity_level = 4
    session = runtime.InferenceSession(data, options, ["CPUExecutionProvider"])

    def run(inputs: Sequence[Tensor]) -> list[Tensor]:
        feed = {name: x.numpy() for name, x in zip(net.inputs, inputs, strict=True)}
        return [torch.as_tensor(y, device="cpu") for y in session.run(None, feed)]

    return data, run


def _as_program(program: Any, net: Net, axes: Any) -> tuple[bytes, Run]:
    program.example_inputs = None
    for module in program.graph_module.modules():
        for node in getattr(module, "graph").nodes:  # noqa: B009
            node.meta.pop("stack_trace", None)
    torch.export.save(program, buffer := io.BytesIO())
    module = torch.export.load(io.BytesIO(buffer.getvalue())).module()
    return buffer.getvalue(), lambda inputs: module(*inputs)


FORMATS = {".onnx": _as_onnx, ".pt2": _as_program}


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporters print pages about a failed attempt, and about libraries that are not needed."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()), torch.no_grad():
            yield
    finally:
        logging.disable(before)


def convert(net: Net, path: Path, usual: Shapes) -> tuple[list[str], float]:
    """Gives the axes that are free, and the largest difference that the checks saw."""
    write = FORMATS[path.suffix.lower()]
    if write is _as_onnx:
        for library in ("onnxscript", "onnxruntime"):
            need(library, "onnx", "Converting to ONNX")
    net.shapes(*usual)
    for free, trials in _attempts(net, usual):
        try:
            with _quietly():
                axes = _axes(usual, dict.fromkeys(free, torch.export.Dim.AUTO))
                program = torch.export.export(_Positional(net), tuple(_samples(trials[0])), dynamic_shapes=axes)
                data, run = write(program, net, _axes(usual, free))
                worst = max(_check(net, run, _samples(shapes)) for shapes in trials)
        except Exception as error:  # Each stage of an exporter has its own kinds.
            cause = error
            continue
        with replacing(path) as file:
            file.write(data)
        return list(free.values()), worst
    raise InputError(
        f"the net cannot be written as {path.suffix}: {str(cause).strip().splitlines()[0][:300]}"
    ) from cause
