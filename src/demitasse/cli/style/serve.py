"""`demitasse serve`."""

from typing import Annotated, Any

import typer

from demitasse._support.extras import need
from demitasse.cli.style.options import with_style_options
from demitasse.options import StyleOptions

_OPTIONS = "iterations backbone backbone_weights preprocess content_layers style_layers precision device max_memory"


@with_style_options(*_OPTIONS.split())
def serve(
    port: Annotated[
        int, typer.Option(min=1, max=65535, metavar="N", help="The port, on this machine's loopback.")
    ] = 7860,
    **options: Any,
) -> None:
    """Serve a web page for style transfer, to this machine alone."""
    StyleOptions(**options)
    need("gradio", "web", "The page")
    from demitasse import web

    web.serve(port, options)
