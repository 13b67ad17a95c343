"""Each layer as ONNX graphs, for ONNX Runtime and OpenVINO. A function gives the lines of its ways from `x` to `y`."""

import math
import sys

import numpy as np
import onnx.parser
import onnxruntime
import torch

from benchmarks.layers.torch_peers import gram_scale

sys.modules["openvino_telemetry"] = None  # Or importing OpenVINO reports to its maker.
import openvino  # noqa: E402

onnxruntime.disable_telemetry_events()


def _floats(name, values, shape=()):
    dims = f"[{','.join(map(str, shape))}]" if shape else ""
    return f"{name} = Constant <value = float{dims} {{{','.join(f'{v:.9e}' for v in np.ravel(values))}}}> ()"


def _ints(name, *values):
    return f"{name} = Constant <value = int64[{len(values)}] {{{','.join(map(str, values))}}}> ()"


def _slice(name, axes, starts, stops):
    bounds = _ints(f"{name}_a", *starts), _ints(f"{name}_b", *stops), _ints(f"{name}_c", *axes)
    return [*bounds, f"{name} = Slice(x, {name}_a, {name}_b, {name}_c)"]


def lrn(shape, size=5, alpha=1.0, beta=0.75, k=1.0, region="across_channels"):
    if region == "across_channels":
        return [[f"y = LRN <size = {size}, alpha = {alpha:f}, beta = {beta:f}, bias = {k:f}> (x)"]]
    pool = f"kernel_shape = [{size}, {size}], pads = {[size // 2] * 4}, count_include_pad = 1"
    lines = ["q = Mul(x, x)", f"s = AveragePool <{pool}> (q)", "u = Mul(s, a)", "t = Add(u, k)", "p = Pow(t, b)"]
    return [[_floats("a", alpha), _floats("k", k), _floats("b", -beta), *lines, "y = Mul(x, p)"]]


def mvn(shape, normalize_variance=True, across_channels=False, x="x", y="y"):
    first = 1 if across_channels else 2
    if not normalize_variance:
        return [[_ints("axes", *range(first, len(shape))), "m = ReduceMean(x, axes)", "y = Sub(x, m)"]]
    ones = [_ints("dims", *shape[first:]), "ones = ConstantOfShape <value = float[1] {1.0}> (dims)"]
    ways = [[*ones, f"{y} = LayerNormalization <axis = {first}, epsilon = 1e-18> ({x}, ones)"]]
    if not across_channels:
        constants = _floats("g", np.ones(shape[1]), shape[1:2]), _floats("b", np.zeros(shape[1]), shape[1:2])
        ways.append([*constants, f"{y} = InstanceNormalization <epsilon = 1e-18> ({x}, g, b)"])
    return ways


def gram(shape, **arguments):
    rows = [_ints("dims", *shape[:2], -1), "r = Reshape(x, dims)", "t = Transpose <perm = [0, 2, 1]> (r)"]
    return [[*rows, "p = MatMul(r, t)", _floats("c", gram_scale(shape, **arguments)), "y = Mul(p, c)"]]


def tv_loss(shape, beta=2.0, reduction="sum", isotropic=True):
    h, w = shape[2:]
    lines = [
        _ints("axes", *range(reduction == "none", 4)),
        _floats("c", 1 / math.prod(shape) if reduction == "mean" else 1),
    ]
    for name, (i, j) in (("u", (0, 1)), ("v", (1, 0))):
        rows, columns = (h - 1, w - 1) if isotropic else (h - i, w - j)
        lines += _slice(f"{name}0", (2, 3), (0, 0), (rows, columns)) + _slice(
            f"{name}1", (2, 3), (i, j), (rows + i, columns + j)
        )
        lines += [
            f"{name} = Sub({name}0, {name}1)",
            f"{name}2 = " + (f"Mul({name}, {name})" if isotropic else f"Abs({name})"),
        ]
    if isotropic:
        lines += ["t = Add(u2, v2)", _floats("e", beta / 2), "p = Identity(t)" if beta == 2 else "p = Pow(t, e)"]
        lines += ["s = ReduceSum <keepdims = 0> (p, axes)"]
    else:
        lines += [f"{name}3 = ReduceSum <keepdims = 0> ({name}2, axes)" for name in "uv"] + ["s = Add(u3, v3)"]
    return [[*lines, "y = Mul(s, c)"]]


def data_normalize(shape, steps, input_mean=None, input_stdev=None, ignore_channels=()):
    column = (shape[1], *[1] * (len(shape) - 2))
    if input_mean:
        constants = _floats("m", input_mean, column), _floats("g", 1 / np.array(input_stdev), column)
        return [[*constants, "d = Sub(x, m)", "y = Mul(d, g)"]]
    if steps == ["center", "stdev"]:
        return mvn(shape)
    if steps[0] == "log":
        passes = [_floats("f", [c in ignore_channels for c in range(shape[1])], column), "p = Cast <to = 9> (f)"]
        return [["v = Log(x)", *way, *passes, "y = Where(p, x, n)"] for way in mvn(shape, x="v", y="n")]
    extremes = [_ints("axes", 2, 3), "low = ReduceMin(x, axes)", "high = ReduceMax(x, axes)"]
    ratio = [*_slice("a", [2], [1], [shape[2]]), *_slice("b", [2], [0], [-1]), "q = Div(a, b)", _floats("one", 1)]
    ways = {
        "range": [*extremes, "d = Sub(x, low)", "s = Sub(high, low)", "y = Div(d, s)"],
        "additive": ["axis = Constant <value = int64 {2}> ()", "y = CumSum(x, axis)"],
        "returns": [*ratio, "r = Sub(q, one)", _ints("pads", 0, 0, 1, 0, 0, 0), "y = Pad(r, pads)"],
    }
    return [ways[steps[0]]]


def _model(lines, array, order, back):
    """The graph with its input's axes in memory order, and its output's too if `back`."""
    inward = f"x = Transpose <perm = {np.argsort(order).tolist()}> (given)"
    outward = f"result = Transpose <perm = {order}> (y)" if back else "result = Identity(y)"
    header = f'<ir_version: 9, opset_import: ["" : 18]> layer (float{list(array.shape)} given) => (float[] result)'
    model = onnx.parser.parse_model(header + "{" + "\n".join([inward, *lines, outward]) + "}")
    return onnx.shape_inference.infer_shapes(model).SerializeToString()


def _in_onnx_runtime(model, array):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    session = onnxruntime.InferenceSession(model, options)
    return lambda: session.run(None, {"given": array})[0]


def _in_openvino(model, array):
    core = openvino.Core()
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    settings["INFERENCE_NUM_THREADS"] = torch.get_num_threads()
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    return lambda: request.infer([array], share_inputs=True, share_outputs=True)[0]


def runs(case, x, keeps_shape):
    """For each runtime and way: its name, a call, and the order of axes that turns the call's result into ours."""
    order = list(range(x.ndim)) if x.is_contiguous() else [0, *range(2, x.ndim), 1]
    array = x.permute(order).numpy()
    for lines in globals()[case.layer](case.shape, **case.arguments):
        for back in (False, True) if keeps_shape and not x.is_contiguous() else (False,):
            model, axes = _model(lines, array, order, back), np.argsort(order) if back else None
            yield "ONNX Runtime", _in_onnx_runtime(model, array), axes
            yield "OpenVINO", _in_openvino(model, array), axes
