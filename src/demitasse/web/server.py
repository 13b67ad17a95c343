"""Serves the page to this machine alone, and keeps it from talking to any other."""

import socket
from collections.abc import Awaitable, Callable
from typing import Any

import gradio as gr
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware

from demitasse.web import page

MOST_UPLOAD = "50mb"
_HOST = "127.0.0.1"
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"


def application(options: dict[str, Any]) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[_HOST, "localhost"])  # Against a name rebound to us.

    @app.middleware("http")
    async def confine(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
        if request.headers.get("origin", own := f"http://{request.url.netloc}") != own:
            return Response("Other sites may not use this page.", 403)
        response = await respond(request)
        response.headers["Content-Security-Policy"] = _POLICY
        return response

    theme = gr.themes.Base(primary_hue="orange", font=["system-ui", "sans-serif"], font_mono=["monospace"])
    return gr.mount_gradio_app(
        app, page.build(options), "/", theme=theme, footer_links=[], max_file_size=MOST_UPLOAD, ssr_mode=False,
        enable_monitoring=False, mcp_server=False, allowed_paths=[str(path) for path in page.SAMPLES],
    )  # fmt: skip


def serve(port: int, options: dict[str, Any]) -> None:
    """`options` are those of `stylize` that the page does not ask for."""
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        raise OSError(f"port {port} cannot be used ({error.strerror}): choose another with --port") from None
    server = uvicorn.Server(uvicorn.Config(application(options), log_level="warning", timeout_graceful_shutdown=1))
    print(f"Open http://{_HOST}:{port} in a browser; Ctrl-C stops the server", flush=True)
    server.run([listener])
