"""The photographs and paintings on which the look is judged. `paintings/README.md` has their credits."""

from importlib.resources import files
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
_PHOTOGRAPHS = {
    "astronaut": ("skimage", "data/astronaut.png"),
    "cameraman": ("skimage", "data/camera.png"),
    "cat": ("skimage", "data/chelsea.png"),
    "coffee": ("skimage", "data/coffee.png"),
    "motorcycle": ("skimage", "data/motorcycle_left.png"),
    "rocket": ("skimage", "data/rocket.jpg"),
    "flower": ("sklearn", "datasets/images/flower.jpg"),
    "temple": ("sklearn", "datasets/images/china.jpg"),
    "hopper": ("matplotlib", "mpl-data/sample_data/grace_hopper.jpg"),
}

# The defaults were chosen on these.
TUNING = [
    ("astronaut", "starry_night"),
    ("cat", "woman_with_a_hat"),
    ("rocket", "the_scream"),
    ("temple", "great_wave"),
    ("cameraman", "abbey"),
]
HELD_OUT = [
    ("hopper", "wheat_field"),
    ("hopper", "mauclair"),
    ("astronaut", "night_cafe"),
    ("coffee", "composition_vii"),
    ("flower", "specimen"),
    ("motorcycle", "shipwreck"),
    ("rocket", "wheat_field"),
    ("temple", "shipwreck"),
]
LARGE = [("motorcycle", "shipwreck")]


def photograph(name):
    package, path = _PHOTOGRAPHS[name]
    return Path(str(files(package) / path))


def painting(name):
    return (EXAMPLES if name == "starry_night" else Path(__file__).parent / "paintings") / f"{name}.jpg"
