"""What a picture's file says beside its pixels: its resolution, its colour space, and a note of ours in XMP."""

import functools
import html
import math
from typing import Any
from xml.etree import ElementTree

import numpy as np
from PIL import ExifTags, Image, ImageCms

Dpi = tuple[float, float]  # Across and down.

_TAG = ExifTags.Base
_INCH, _CENTIMETRE = 2, 3  # EXIF's units.
_USUAL_DEFAULTS = 72, 96
_RDF, _OURS = "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "urn:demitasse:"
_PACKET = (
    '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
    f'<rdf:RDF xmlns:rdf="{_RDF}"><rdf:Description rdf:about="" xmlns:demitasse="{_OURS}">'
    "<demitasse:settings>{}</demitasse:settings>"
    '</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>'
)


@functools.cache
def srgb_profile() -> bytes:
    """With a fixed date in place of today's, so that the same picture makes the same file."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile[:24] + np.array([2000, 1, 1, 0, 0, 0], ">u2").tobytes() + profile[36:]


def xmp_with(note: str) -> bytes:
    return _PACKET.format(html.escape(note, quote=False)).encode()


def note_in(image: Image.Image) -> str | None:
    """Editors may turn XMP's elements into attributes."""
    try:
        root, name = ElementTree.fromstring(bytes(image.info.get("xmp", b"")).strip(b"\0 \n")), f"{{{_OURS}}}settings"
    except (ElementTree.ParseError, TypeError, ValueError, LookupError):
        return None
    notes = (element.text if element.tag == name else element.get(name) for element in root.iter())
    return next(filter(None, notes), None)


def _positive(values: Any, factor: float = 1) -> Dpi | None:
    try:
        across, down = (float(value) * factor for value in values)
    except (TypeError, ValueError, ZeroDivisionError):
        return None
    return (across, down) if 0 < across < math.inf and 0 < down < math.inf else None


def dpi_of(image: Image.Image) -> Dpi | None:
    """Of the upright picture, if its file says."""
    exif = Image.Image.getexif(image)  # PNG's own would decode the pixels, to look for tags behind them.
    factor = {_INCH: 1, _CENTIMETRE: 2.54}.get(exif.get(_TAG.ResolutionUnit, _INCH), 0)
    in_exif = _positive((exif.get(_TAG.XResolution), exif.get(_TAG.YResolution)), factor)
    # Pillow makes one up for a TIFF or a JPEG that has none.
    has_own = image.format != "TIFF" and (image.format not in ("JPEG", "MPO") or image.info.get("jfif_unit"))
    own = _positive(image.info.get("dpi")) if has_own else None
    # Where they disagree, one is mostly a program's default. EXIF's is not rounded, as JPEG's own is.
    dpi = in_exif if in_exif and (not own or round(in_exif[0]) not in _USUAL_DEFAULTS) else own or in_exif
    return (dpi[1], dpi[0]) if dpi and exif.get(_TAG.Orientation) in (5, 6, 7, 8) else dpi


def exif_with(dpi: Dpi) -> Image.Exif:
    exif = Image.Exif()
    exif[_TAG.XResolution], exif[_TAG.YResolution] = dpi
    exif[_TAG.ResolutionUnit] = _INCH
    return exif
