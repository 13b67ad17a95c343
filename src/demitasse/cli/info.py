"""`demitasse info`."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

import demitasse


def info(
    picture: Annotated[Path | None, typer.Argument(help="A picture that demitasse painted.")] = None,
) -> None:
    """Show a picture's settings, in the form that --config reads; or else versions, back ends and devices."""
    if picture:
        from demitasse.style.io import presets, settings

        print(presets.as_config(settings.require(picture)))
    else:
        _describe_machine()


def _describe_machine() -> None:
    import torch

    from demitasse import backends
    from demitasse.style.features import weights

    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "numba", "numpy", "pillow"))
    print(f"demitasse {demitasse.__version__}\nPython {platform.python_version()}, {libraries}\n\nBack ends")
    for name in backends.NAMES:
        print(f"  {name:<11}{backends.describe(name)}".replace("\n", "\n" + " " * 13))
    print(f"\nDevices\n  {'cpu':<11}{torch.get_num_threads()} threads")
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        print(f"  {f'cuda:{index}':<11}{gpu.name}, {gpu.total_memory / 1e9:.0f} GB")
    if torch.backends.mps.is_available():
        print(f"  {'mps':<11}Apple GPU")
    cached = weights.cache_file()
    print(f"\nVGG-16 weights\n  {cached}{'' if cached.exists() else ' (downloaded on first use)'}")
