"""Rewrites the two older generations of a net, V0 and V1 `layers`, and inputs outside layers, as today's."""

from demitasse._support.errors import InputError
from demitasse.net.formats.schema import Message

# Other types of V1 are today's names, in capitals and with underscores.
_V1_TYPES = {
    "ABSVAL": "AbsVal", "ARGMAX": "ArgMax", "HDF5_DATA": "HDF5Data", "HDF5_OUTPUT": "HDF5Output", "IM2COL": "Im2col",
    "RELU": "ReLU", "SOFTMAX_LOSS": "SoftmaxWithLoss", "TANH": "TanH", "BNLL": "BNLL", "LRN": "LRN", "MVN": "MVN",
}  # fmt: skip
_V0_TYPES = {"CONV": "CONVOLUTION", "IMAGES": "IMAGE_DATA", "INNERPRODUCT": "INNER_PRODUCT", "POOL": "POOLING"}
_V0_SECTIONS = {
    "CONVOLUTION": "convolution_param", "IM2COL": "convolution_param", "INNER_PRODUCT": "inner_product_param",
    "POOLING": "pooling_param", "DROPOUT": "dropout_param", "LRN": "lrn_param", "CONCAT": "concat_param",
    "INFOGAIN_LOSS": "infogain_loss_param",
}  # fmt: skip
_V0_FIELDS = {"biasterm": "bias_term", "kernelsize": "kernel_size"}


def _put(target: Message, name: str, value: object) -> None:
    field = target.DESCRIPTOR.fields_by_name[name]
    if field.is_repeated:
        getattr(target, name).extend([value] if isinstance(value, int) else value)
    elif field.message_type:
        getattr(target, name).CopyFrom(value)
    else:
        setattr(target, name, value)


def _from_v0(old: Message) -> str:
    """Move the settings of `old.layer` into `old`, and give the V1 name of its type."""
    kind = old.layer.type.upper()
    kind = _V0_TYPES.get(kind, kind)
    section = getattr(old, _V0_SECTIONS[kind]) if kind in _V0_SECTIONS else None
    for field, value in old.layer.ListFields():
        name = _V0_FIELDS.get(field.name, field.name)
        if name in ("name", "blobs", "blobs_lr", "weight_decay"):
            _put(old, name, value)
        elif section is not None and name in section.DESCRIPTOR.fields_by_name:
            _put(section, name, value)
    return kind


def _without_padding(layers: Message) -> list[Message]:
    """V0 padded in a layer of its own."""
    kept, paddings = [], {}
    for old in layers:
        if old.layer.type == "padding" and len(old.bottom) == len(old.top) == 1:
            paddings[old.top[0]] = old
            continue
        if len(old.bottom) == 1 and old.layer.type in ("conv", "pool") and (padding := paddings.get(old.bottom[0])):
            old.bottom[0], old.layer.pad = padding.bottom[0], padding.layer.pad
        kept.append(old)
    return kept


def _from_v1(old: Message, new: Message) -> None:
    kind = _from_v0(old) if old.HasField("layer") else old.LayerType.Name(old.type)
    new.type = _V1_TYPES.get(kind) or kind.title().replace("_", "")
    renamed = {"param": "name", "blob_share_mode": "share_mode", "blobs_lr": "lr_mult", "weight_decay": "decay_mult"}
    for field, value in old.ListFields():
        if field.name in renamed:
            for index, item in enumerate(value):
                setattr(new.param[index] if index < len(new.param) else new.param.add(), renamed[field.name], item)
        elif field.name not in ("type", "layer"):
            _put(new, field.name, value)


def _input_layer(net: Message) -> Message:
    layer = net.layer.add(name="input", type="Input", top=net.input)
    if net.input_dim and net.input_shape:
        raise InputError("it has both input_dim and input_shape: keep one")
    if net.input_dim and len(net.input_dim) != 4 * len(net.input):
        raise InputError(f"it needs 4 input_dim for each of its {len(net.input)} inputs, but has {len(net.input_dim)}")
    layer.input_param.shape.extend(net.input_shape)
    for start in range(0, len(net.input_dim), 4):
        layer.input_param.shape.add(dim=net.input_dim[start : start + 4])
    return layer


def layers(net: Message) -> list[tuple[int, Message]]:
    """Each `LayerParameter`, with its place in the file."""
    if net.layer and net.layers:
        raise InputError(f"it mixes `layer` with the older `layers`, as in {net.layers[0].name!r}: use `layer` for all")
    for old in _without_padding(net.layers):
        _from_v1(old, net.layer.add())
    found = list(enumerate(net.layer))
    return [(-1, _input_layer(net)), *found] if net.input else found
