"""`StyleLoss`."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Unpack

import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse._support.images import Source
from demitasse._support.torch_private import never_compiled, with_autograd
from demitasse.net import compiled
from demitasse.ops.operators import define_operator
from demitasse.options import StyleKeywords, as_list
from demitasse.style.colours import Moments
from demitasse.style.device import choose_type, repeatable
from demitasse.style.io import canvas, presets, tensors
from demitasse.style.io.styles import Request, StyleSet
from demitasse.style.io.tensors import Size
from demitasse.style.losses.neighbors import candidates
from demitasse.style.losses.objective import Objective, terms_of, tiling_of
from demitasse.style.losses.term import Targets, Term
from demitasse.style.nn.base import FrozenModule, autocast_type
from demitasse.style.tiling.memory_plan import decoding_room
from demitasse.style.tiling.tiled_encoder import TiledEncoder

_SIZES = 8  # For how many the painting's statistics are kept.


class _Prepared(NamedTuple):
    """All that does not depend on the photographs."""

    tiled: TiledEncoder
    targets: Targets
    terms: list[Term]


def _as_picture(source: Any) -> Source:
    """A tensor that has its channels first, as the images do, becomes an array that has them last."""
    if not isinstance(source, Tensor):
        return source
    x = source[0] if source.ndim == 4 and len(source) == 1 else source
    x = x.movedim(0, 2) if x.ndim == 3 and len(x) <= 4 < x.shape[2] else x
    return (x.float() if x.is_floating_point() else x).numpy(force=True).copy()


class StyleLoss(FrozenModule):
    """What `stylize` minimises, as a mean over a batch of RGB images in [0, 1], `(N, 3, H, W)`.

    `content` is a batch of photographs of that shape, or one, and gets no gradient. Without it, the terms that need
    one are left out. The styles and the options are those of `stylize`; those that only manage a run do nothing.
    The painting is as large as the images, times `style_scale`, unless `size` is given.

    >>> loss = dt.StyleLoss("examples/starry_night.jpg", style_weight=10)
    >>> photographs = torch.rand(2, 3, 32, 32)
    >>> x = photographs.clone().requires_grad_()
    >>> loss(x, photographs).backward()
    >>> x.grad.shape
    torch.Size([2, 3, 32, 32])
    """

    def __init__(self, style: Source | Tensor | Sequence[Source | Tensor], **options: Unpack[StyleKeywords]) -> None:
        sources = [_as_picture(source) for source in as_list(style)]
        settings = presets.resolve((), options, len(sources))
        side = settings.long_side if "size" in settings.given else None
        masks: dict[str, Any] = {name: list(map(_as_picture, getattr(settings, name))) for name in ("mask", "protect")}
        settings = dataclasses.replace(settings, max_memory=None, init="content", **masks)
        style_set = StyleSet(sources, settings)  # Finds a bad file before the backbone is downloaded.
        super().__init__(settings)
        self.options, self._sources, self._side = settings, style_set.sources, side
        self._prepared = functools.lru_cache(_SIZES)(self._prepare)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_prepared": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._prepared = functools.lru_cache(_SIZES)(self._prepare)

    def _prepare(
        self, size: Size, device: torch.device, dtype: torch.dtype, moments: Moments | None = None
    ) -> _Prepared:
        encoder, options = self.encoder_on(device, dtype), self.options
        tiled, style_set = TiledEncoder(encoder, tiling_of(encoder, options)), StyleSet(self._sources, options)
        with repeatable(device):
            masks = canvas.Canvas(None, size, options, device, decoding_room(options, device))
            request = Request(tiled, 1, moments, candidates(options))
            styles = style_set.opened(self._side or max(size), encoder)
            regions = style_set.regions(styles, request, masks.mask_tensors(size))
            targets = Targets(size[1], size[0], None, regions, masks.protected(size))
            return _Prepared(tiled, targets, terms_of(tiled, targets, options, follows_content=False))

    def _sum(self, x: Tensor, content: Tensor | None, prepared: _Prepared) -> Tensor:
        tiled, targets, terms = prepared
        with torch.no_grad():
            terms = terms + terms_of(tiled, targets._replace(content=content), self.options, follows_content=True)
        return Objective(tiled, targets.height, targets.width, terms).differentiable(x)

    def compute(self, x: Tensor, content: Tensor | None, dtype: torch.dtype) -> Tensor:
        """`dtype` is the backbone's."""
        place = (x.shape[3], x.shape[2]), x.device, dtype
        content = tensors.tileable(content) if content is not None and self.options.seamless else content
        with torch.autocast(x.device.type, enabled=False):
            if content is None or self.options.colors != "match":
                return self._sum(x, content, self._prepared(*place)) / len(x)
            pairs = zip(x.split(1), content.split(1), strict=True)  # Each photograph recolours the painting.
            return torch.stack([self._sum(a, b, self._prepare(*place, Moments.of(b))) for a, b in pairs]).mean()

    def _photographs(self, content: Tensor | None, x: Tensor) -> Tensor | None:
        if content is None:
            canvas.check_texture(self.options)
            return None
        self.check("content", content)
        if content.shape[1:] != x.shape[1:] or len(content) not in (1, len(x)):
            raise InputError(f"content must have the shape of x, {tuple(x.shape)}, got {tuple(content.shape)}")
        return content.detach().to(x).expand_as(x)

    def forward(self, x: Tensor, content: Tensor | None = None) -> Tensor:
        self.check("x", x)
        # Never float16, in which the gradients of the features would underflow.
        is_reduced = autocast_type(x).itemsize == 2 or self.options.precision != "auto"
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        content = self._photographs(content, x)
        if not torch.compiler.is_compiling():
            return self.compute(x, content, self.backbone_type(x, is_reduced))
        needs_gradient = torch.is_grad_enabled() and x.requires_grad
        loss, gradient = _operator(self.handle, x.detach(), content, is_reduced, needs_gradient)
        return loss + ((x - x.detach()) * gradient).sum() if needs_gradient else loss

    def backbone_type(self, x: Tensor, is_reduced: bool) -> torch.dtype:
        """int16 only by request: the caller's autocast does not ask for it."""
        chosen = choose_type(self.options, x.device) if is_reduced else x.dtype
        return torch.float32 if chosen == torch.int16 and self.options.precision == "auto" else chosen


@never_compiled
def _with_gradient(
    handle: str, x: Tensor, content: Tensor | None, is_reduced: bool, needs_gradient: bool
) -> tuple[Tensor, Tensor]:
    """In a compiled graph the whole loss is one call, as its terms are built from the photographs each time."""
    module = compiled.module_of(handle)
    with with_autograd():
        x = x.detach().requires_grad_(needs_gradient)
        loss = module.compute(x, content, module.backbone_type(x, is_reduced))
        return loss.detach(), torch.autograd.grad(loss, x)[0].contiguous() if needs_gradient else x.new_empty(0)


def _fake(handle: str, x: Tensor, content: Tensor | None, is_reduced: bool, needs_gradient: bool) -> tuple[Tensor, ...]:
    return x.new_empty(()), x.new_empty(x.shape if needs_gradient else 0)


_operator = define_operator(
    "style_loss",
    "(str handle, Tensor x, Tensor? content, bool is_reduced, bool needs_gradient) -> (Tensor, Tensor)",
    _with_gradient,
    _fake,
)
