"""Trains a net that paints in one pass, after Johnson et al. (2016).

    python train_style_net.py PHOTOGRAPHS/ painting.jpg -o painted.png

It learns from random crops, then paints the first photograph. Good nets take thousands of photographs and steps.
"""

import argparse
import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import nn

import demitasse as dt


def block(inputs, outputs, kernel=3, stride=1):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, padding_mode="reflect")
    return nn.Sequential(convolution, dt.nn.InstanceNorm2d(outputs, affine=True), nn.ReLU())


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def style_net():
    down = [block(3, 16, 5), block(16, 32, stride=2), block(32, 64, stride=2)]
    middle = [Residual(block(64, 64), block(64, 64)[:2]) for _ in range(4)]
    up = [nn.Upsample(scale_factor=2), block(64, 32), nn.Upsample(scale_factor=2), block(32, 16)]
    return nn.Sequential(*down, *middle, *up, nn.Conv2d(16, 3, 5, padding=2, padding_mode="reflect"), nn.Sigmoid())


def photograph(path, short_side):
    image = ImageOps.cover(ImageOps.exif_transpose(Image.open(path)).convert("RGB"), (short_side, short_side))
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255


def crop(x, side):
    top, left = (random.randrange(length - side + 1) for length in x.shape[1:])
    return x[:, top : top + side, left : left + side]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photographs", type=Path, help="a folder of JPEG or PNG files")
    parser.add_argument("painting")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the picture; the weights go beside it")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--side", type=int, default=128, help="of a crop, a multiple of 4 from 16")
    options = parser.parse_args()
    paths = sorted(path for path in options.photographs.iterdir() if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if not paths:
        parser.error(f"{options.photographs} has no photographs")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    device = torch.accelerator.current_accelerator(check_available=True) or "cpu"

    random.seed(0)
    torch.manual_seed(0)
    net = style_net().to(device, memory_format=torch.channels_last)
    # The painting is as large as the photographs that are cropped. A net starts from nothing, and not from the
    # photograph as `stylize` does, so it needs a firmer hold on that.
    style_loss = dt.StyleLoss(options.painting, size=3 * options.side, content_weight=4, detail_weight=8)
    optimizer = torch.optim.Adam(net.parameters(), 2e-3)
    for step in range(options.steps):
        crops = [crop(photograph(path, 2 * options.side), options.side) for path in random.choices(paths, k=4)]
        content = torch.stack(crops).to(device)
        loss = style_loss(net(content), content)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 50 == 0 or step == options.steps - 1:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)

    torch.save(net.state_dict(), options.output.with_suffix(".pt"))
    with torch.no_grad():
        painted = net(photograph(paths[0], 2 * options.side)[None].to(device))[0]
    Image.fromarray(painted.permute(1, 2, 0).mul(255).round().byte().cpu().numpy()).save(options.output)
