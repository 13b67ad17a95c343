"""The public models, and what to feed them."""

import cv2
import numpy as np
import skimage.data
import torch

import demitasse as dt
from demitasse.net.layers import linear, normalisation
from tests.caffe_files import PUBLIC

SIZES = {"retinaface": (320, 320), "wechat_detect": (384, 384), "wechat_sr": (224, 224), "mtcnn_det1": (240, 320)}


def random_weights(name, folder):
    """Such that the activations neither die nor explode, and a detector finds some boxes."""
    torch.manual_seed(0)
    net = dt.load(prototxt := PUBLIC / f"deploy/{name}.prototxt").requires_grad_(False)
    for key, layer in net.layers.items():
        if isinstance(layer, normalisation.BatchNorm):
            layer.variance.fill_(2)
            layer.factor.fill_(1)
        elif isinstance(layer, linear.Convolution | linear.InnerProduct):
            torch.nn.init.kaiming_normal_(layer.weight)
            if key.endswith("mbox_conf"):
                layer.bias[::21] = 3
    net.save(path := folder / f"{name}.caffemodel")
    return str(prototxt), str(path)


def photograph(name, net, batch, sides=None):
    _, channels, *usual = next(iter(net.inputs.values()))
    sides = sides or SIZES.get(name, usual)
    photo = cv2.dnn.blobFromImage(skimage.data.astronaut(), 1, sides[::-1], (104, 117, 123), True)
    scale = 1 if name in ("retinaface", "yufacedetectnet_v1") else 1 / 128
    return np.resize(photo[0] * np.float32(scale), (channels, *photo.shape[2:]))[None].repeat(batch, 0)


def through_dnn(net, x):
    names = net.getUnconnectedOutLayersNames()
    return lambda: (net.setInput(x), net.forward(names))[1]
