"""The types of layer, by family. Importing a family registers its types."""

from demitasse.net.layers import (
    activations,
    arithmetic,
    detection,
    inputs,
    linear,
    losses,
    normalisation,
    pooling,
    recurrent,
    resampling,
    selection,
    shaping,
)

FAMILIES = (
    *(inputs, linear, pooling, activations, normalisation, arithmetic, shaping, selection, resampling),
    *(detection, recurrent, losses),
)
