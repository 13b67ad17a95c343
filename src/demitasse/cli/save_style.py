"""`demitasse save-style`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import demitasse
from demitasse.cli.style_options import with_style_options

_OPTIONS = "size style_scale style_layers backbone backbone_weights preprocess pooling precision device max_memory"


@with_style_options(*_OPTIONS.split())
def save_style(
    style: Annotated[Path, typer.Argument(help="The painting.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A .safetensors file.")],
    **options: Any,
) -> None:
    """Save a painting's statistics, which stand in for it in stylize with the same options."""
    demitasse.save_style(style, output, **options)
    print(f"Saved {typer.format_filename(output)}")
