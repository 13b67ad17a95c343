"""DeepDream: changes a photograph so that a layer answers more strongly. A pycaffe program, but for its import.

python examples/deepdream.py deploy.prototxt bvlc_googlenet.caffemodel inception_4c/output photo.jpg dream.png
"""

import sys

import numpy as np
from PIL import Image

from demitasse import caffe

prototxt, weights, layer, photo, output = sys.argv[1:]
net = caffe.Classifier(prototxt, weights, mean=np.array([104.0, 117.0, 123.0]), channel_swap=(2, 1, 0))
mean, picture, top = net.transformer.mean["data"], net.blobs["data"], net.blobs[net.top_names[layer][0]]
original, dreamt = caffe.io.load_image(photo) * 255, np.zeros((1, 1, 3))

for shrink in (2, 1.4, 1):  # Coarse to fine; only what was dreamt is enlarged.
    sides = [round(side / shrink) for side in original.shape[:2]]
    base = caffe.io.resize_image(original, sides)
    picture.reshape(1, 3, *sides)
    picture.data[0] = (base + caffe.io.resize_image(dreamt, sides)).transpose(2, 0, 1)[::-1] - mean
    for _ in range(10):
        net.forward(end=layer)
        top.diff[...] = top.data  # The gradient of half its squared length.
        net.backward(start=layer)
        picture.data[...] += 1.5 * picture.diff / np.abs(picture.diff).mean()
        picture.data[...] = picture.data.clip(-mean, 255 - mean)
    dreamt = (picture.data[0] + mean)[::-1].transpose(1, 2, 0) - base

Image.fromarray((original + dreamt).clip(0, 255).round().astype(np.uint8)).save(output)
