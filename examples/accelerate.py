"""Times a training step of a Johnson-style net, before and after `dt.accelerate`: `python accelerate.py [SIDE]`."""

import sys
import timeit

import torch
from torch import nn

import demitasse as dt


def block(inputs, outputs, kernel=3, stride=1):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, padding_mode="reflect")
    return nn.Sequential(convolution, nn.InstanceNorm2d(outputs, affine=True))


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def style_net():
    down = [block(3, 32, 9), nn.ReLU(), block(32, 64, stride=2), nn.ReLU(), block(64, 128, stride=2), nn.ReLU()]
    middle = [Residual(block(128, 128), nn.ReLU(), block(128, 128)) for _ in range(5)]
    up = [layer for n in (64, 32) for layer in (nn.Upsample(scale_factor=2), block(2 * n, n), nn.ReLU())]
    return nn.Sequential(*down, *middle, *up, nn.Conv2d(32, 3, 9, padding=4, padding_mode="reflect"))


def trainer(model, pictures):
    optimizer = torch.optim.Adam(model.parameters())

    def step():
        optimizer.zero_grad()
        nn.functional.mse_loss(model(pictures), pictures).backward()
        optimizer.step()

    return step


if __name__ == "__main__":
    side = int(sys.argv[1]) if sys.argv[1:] else 256
    model = style_net()
    step = trainer(model, torch.rand(4, 3, side, side))
    print(f"torch.nn:  {min(timeit.repeat(step, number=1, repeat=4)):.3f} s a step")
    dt.accelerate(model)  # In place: the parameters stay the same objects, so the optimiser goes on.
    print(f"demitasse: {min(timeit.repeat(step, number=1, repeat=4)):.3f} s a step")
