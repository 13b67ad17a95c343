"""`demitasse save-style`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import demitasse
from demitasse.cli.style.options import with_style_options

_OPTIONS = (
    "size style_scale style_layers backbone backbone_weights preprocess pooling padding precision device max_memory"
)


@with_style_options(*_OPTIONS.split(), "like", "config")
def save_style(
    style: Annotated[Path, typer.Argument(metavar="PAINTING", help="The painting.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A .safetensors file.")],
    **options: Any,
) -> None:
    """Save a painting and its statistics in one file, which stands in for it in stylize at any size."""
    demitasse.save_style(style, output, **options)
    print(f"Saved {typer.format_filename(output)}, which holds the painting and its statistics")
