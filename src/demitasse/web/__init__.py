"""The web page for style transfer."""

from demitasse.web.server import serve

__all__ = ["serve"]
