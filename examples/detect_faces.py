"""Marks the faces in a photograph: an OpenCV 4 program, with `dnn` in place of `cv2.dnn`.

python examples/detect_faces.py deploy.prototxt weights.caffemodel photo.jpg marked.jpg

It suits SSD detectors that take 300×300 BGR, such as OpenCV's res10 and libfacedetection's.
"""

import sys

import cv2

from demitasse import dnn

prototxt, weights, photo, output = sys.argv[1:]
image = cv2.imread(photo)
height, width = image.shape[:2]

net = dnn.readNetFromCaffe(prototxt, weights)
net.setInput(dnn.blobFromImage(image, size=(300, 300), mean=(104, 117, 123)))
for _, _, score, *corners in net.forward()[0, 0]:
    if score > 0.5:
        left, top, right, bottom = (round(edge * side) for edge, side in zip(corners, [width, height] * 2, strict=True))
        print(f"{score:.2f} {left} {top} {right} {bottom}")
        cv2.rectangle(image, (left, top), (right, bottom), (0, 255, 0), 2)
cv2.imwrite(output, image)
