"""What the page shows, and what its buttons do."""

import dataclasses
import html
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gradio as gr

from demitasse._support import images
from demitasse.options import StyleOptions
from demitasse.web.job import Job

SAMPLES = [Path(__file__).with_name(name) for name in ("coffee.png", "starry_night.jpg")]
_OPTIONS = {field.name: field for field in dataclasses.fields(StyleOptions)}
_COLOURS = [("The painting's", "style"), ("The photograph's", "keep"), ("Matched", "match")]
_PAUSE = 0.7  # Seconds between pictures.
_WAITING = 8  # Jobs in the queue.
_KEPT = 3600, 24 * 3600  # How often old uploads and pictures are deleted, and at what age, in seconds.


def _control(kind: Any, name: str, label: str, *arguments: Any, **settings: Any) -> Any:
    option = _OPTIONS[name]
    return kind(*arguments, value=option.default, label=label, info=option.metadata["help"].split(";")[0], **settings)


class _Page:
    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._jobs: dict[str | None, Job] = {}  # By visitor.
        gr.Markdown("# demitasse\nPaint a photograph in the style of a painting. Nothing leaves this machine.")
        with gr.Row():
            with gr.Column(scale=2):
                inputs = self._inputs()
                with gr.Row():
                    self.start, self.stop = gr.Button("Paint", variant="primary"), gr.Button("Stop", interactive=False)
            with gr.Column(scale=3):
                self.view = gr.ImageSlider(
                    label="Before and after", interactive=False, format="jpeg", buttons=[], elem_id="view"
                )
                self.status = gr.Textbox(
                    "Choose two pictures.", show_label=False, container=False, interactive=False, elem_id="status"
                )
                self.download = gr.DownloadButton("Download", interactive=False)
        outputs = [self.view, self.status, self.download, self.stop]
        self.start.click(self.paint, inputs, outputs, show_progress="minimal", concurrency_limit=1)
        self.stop.click(self.halt, queue=False)

    def _inputs(self) -> list[Any]:
        with gr.Row():
            # Without a mode, Gradio hands over the file as it is, with its orientation, profile and transparency.
            images = [
                gr.Image(
                    label=label,
                    type="filepath",
                    image_mode=None,
                    sources="upload",
                    buttons=[],
                    height=200,
                    elem_id=label.lower(),
                )
                for label in ("Photograph", "Painting")
            ]
        gr.Examples([list(map(str, SAMPLES))], list(images), label="Or pick the samples")
        strength = _control(gr.Slider, "style_weight", "Strength", 1, 100, step=1)
        size = _control(gr.Slider, "size", "Size", 64, 2048, step=32)
        return [*images, strength, size, _control(gr.Radio, "colors", "Colours", _COLOURS)]

    def halt(self, request: gr.Request) -> None:
        if job := self._jobs.get(request.session_hash):
            job.stop.set()

    def _watch(self, job: Job, photo: Path) -> Iterator[dict[Any, Any]]:
        shown = before = None
        while job.is_alive():
            job.join(_PAUSE)
            if (step := job.step) and step is not shown:
                shown, after = step, step.image.convert("RGB")
                before = before or images.open_picture(photo, max(after.size), "content").convert("RGB")
                text = f"{step.progress:.0%} done: step {step.iteration} at {step.size[0]}×{step.size[1]}"
                yield {self.view: (before, after), self.status: text}

    def paint(
        self, photo: str | None, painting: str | None, strength: float, size: float, colors: str, request: gr.Request
    ) -> Iterator[dict[Any, Any]]:
        if not (photo and painting):
            raise gr.Error("Choose a photograph and a painting first.", print_exception=False)
        options = self._options | {"style_weight": strength, "size": round(size), "colors": colors}
        self._jobs[request.session_hash] = job = Job(Path(photo), Path(painting), options)
        job.start()
        try:
            yield {
                self.status: "Loading…",
                self.stop: gr.update(interactive=True),
                self.download: gr.update(interactive=False),
            }
            yield from self._watch(job, Path(photo))
        finally:  # Also when the visitor leaves.
            job.stop.set()
            del self._jobs[request.session_hash]
        if not (picture := job.result or job.step) or job.error:
            message = (
                str(job.error).replace(str(Path(photo).parent) + "/", "").replace(str(Path(painting).parent) + "/", "")
            )
            yield {self.status: message, self.stop: gr.update(interactive=False)}
            raise gr.Error(html.escape(message), print_exception=False)
        with tempfile.TemporaryDirectory() as folder:  # Gradio takes a copy.
            picture.save(path := Path(folder, f"{Path(photo).stem[:30]}_{Path(painting).stem[:30]}.png"))
            done = {self.status: "Done." if job.result else "Stopped.", self.stop: gr.update(interactive=False)}
            yield done | {self.download: gr.update(value=str(path), interactive=True)}


def build(options: dict[str, Any]) -> gr.Blocks:
    with gr.Blocks(title="demitasse", analytics_enabled=False, delete_cache=_KEPT) as blocks:
        blocks.unload(_Page(options).halt)
    return blocks.queue(max_size=_WAITING, api_open=False)
