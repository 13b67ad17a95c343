"""A Caffe model as the backbone. Its layers go by their own names, or by those of their blobs."""

from pathlib import Path

from demitasse._support.errors import InputError
from demitasse.net import loading
from demitasse.net.formats import definition, sources, weights
from demitasse.net.layers.inputs import Input
from demitasse.net.module import Net
from demitasse.options import StyleOptions
from demitasse.style.features.backbone import PREPROCESSING, Preprocessing, Source

_HINT = "name its own in content_layers and style_layers; `demitasse inspect` lists them"


def _preprocessing(net: Net, preprocess: str | None) -> Preprocessing:
    """What the input's layer says, or else Caffe's usual: BGR from 0 to 255, less ImageNet's mean."""
    said = next(layer for layer in net.modules() if isinstance(layer, Input)).settings.get("transform_param", {})
    if preprocess or not {"mean_value", "scale"} & said.keys():
        return PREPROCESSING[preprocess or "caffe"]
    mean = tuple(value / 255 for value in reversed(said.get("mean_value", (0,))))
    return Preprocessing(mean, (1 / (255 * said.get("scale", 1)),), True)


def source(options: StyleOptions) -> Source:
    caffemodel = options.backbone_weights or Path(options.backbone).with_suffix(".caffemodel")
    written = definition.read(options.backbone)
    if not (options.backbone_weights or Path(caffemodel).exists()):
        raise FileNotFoundError(f"the backbone {str(options.backbone)!r} needs its .caffemodel, as backbone_weights")
    for entry in written.entries if options.pooling == "average" else ():
        if entry.message.type.lower() == "pooling":
            entry.message.pooling_param.pool = entry.message.pooling_param.AVE
    described = sources.describe(caffemodel, "weights")
    net = loading.assemble(written, weights.read(caffemodel), described)
    if not net.inputs:
        raise InputError(f"the backbone {str(options.backbone)!r} has no input")
    by_layer = {node.layer.layer_name: node.outputs[0] for node in reversed(net.graph.nodes) if node.outputs}
    preprocessing = _preprocessing(net, options.preprocess)
    return Source(net, by_layer | net.graph.blobs, _HINT, described, preprocessing, preprocessing.is_bgr)
