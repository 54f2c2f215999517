"""Turning an image into the one form that every provider takes, and that holds only its pixels."""

import io
import math
import re
import threading
import warnings
from typing import TYPE_CHECKING, Final, NamedTuple, cast

from meshd_protocol.errors import Code, MeshError

if TYPE_CHECKING:
    from PIL.Image import Image

LARGEST_FILE: Final = 32 * 2**20
SIGNATURE_SIZE: Final = 16
MOST_IMAGES: Final = 20  # In one input, one result, and one request to a model.
MOST_PIXELS: Final = 1920 * 1080
_MOST_DECODED: Final = 50_000_000
_LONGEST_EDGE: Final = 2000  # Anthropic's limit for a request with many images.
_MOST_BYTES: Final = 2**20
_STRIP_PIXELS: Final = 2**20
_QUALITIES: Final = (88, 70, 50, 30, 10)
# Pillow knows more. Some of those it decodes on opening, or by running another program.
_SIGNATURES: Final = {
    "PNG": rb"\x89PNG\r\n",
    "JPEG": rb"\xff\xd8\xff",
    "GIF": rb"GIF8[79]a",
    "WEBP": rb"RIFF....WEBP",
    "BMP": rb"BM....\0\0\0\0",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "AVIF": rb"....ftypavi[fs]",
    "HEIC": rb"....ftyp(hei[cxms]|mif1)",
}
_DECODING: Final = threading.Lock()  # One image may take hundreds of megabytes.


class Picture(NamedTuple):
    """An image that is ready for a model: an upright PNG or JPEG with no metadata."""

    data: bytes
    type: str
    width: int
    height: int
    original: tuple[int, int]  # Its width and height before it was scaled.

    @property
    def dimensions(self) -> str:
        """Its size in words, with what a model needs to turn a place in it into the original's."""
        size = f"{self.width}x{self.height}"
        if self.original == (self.width, self.height):
            return size
        return "{}x{}, scaled to {}".format(*self.original, size)


def format_of(start: bytes) -> str:
    """The image format of a file that starts so, or "" if it is none."""
    return next((name for name, it in _SIGNATURES.items() if re.match(it, start, re.DOTALL)), "")


def check_size(name: str, size: int) -> None:
    if size > LARGEST_FILE:
        raise _too_large(name, "32 MiB")


def check_count(count: int) -> None:
    if count > MOST_IMAGES:
        raise MeshError(Code.TOO_LARGE, f"Attach at most {MOST_IMAGES} images at a time.")


def prepare(name: str, data: bytes, most_pixels: int = MOST_PIXELS) -> Picture:
    """Decode an image, or the first frame of it, and encode it anew. It blocks for up to seconds.

    Raises a `MeshError` that starts with `name` if it is too large, damaged or no image.
    """
    check_size(name, len(data))
    if (format := format_of(data)) in ("", "HEIC"):
        what = "a HEIC image, which meshd cannot read" if format else "not in a known image format"
        raise MeshError(Code.INVALID, f"{name} is {what}. Save it as JPEG or PNG.")
    from PIL import Image

    warnings.filterwarnings("ignore", module="PIL")  # Of odd metadata, and of sizes refused below.
    try:
        with _DECODING, Image.open(io.BytesIO(data), formats=[format]) as opened:
            if opened.width * opened.height > _MOST_DECODED:
                raise Image.DecompressionBombError
            image, original = _scaled(opened, min(most_pixels, MOST_PIXELS))
            return Picture(*_encoded(image, is_photo=format == "JPEG"), *image.size, original)
    except Image.DecompressionBombError:
        raise _too_large(name, "50 megapixels") from None
    except Exception:  # Each decoder has its own ways to fail.
        damaged = f"{name} is a {format} image that is damaged or cut short. Save it again."
        raise MeshError(Code.INVALID, damaged) from None


def _too_large(name: str, limit: str) -> MeshError:
    return MeshError(Code.TOO_LARGE, f"{name} is over {limit}. Scale it down, or crop it.")


def _scaled(image: "Image", most_pixels: int) -> tuple["Image", tuple[int, int]]:
    """The image upright, opaque and within the limits, and the size that it had when upright."""
    from PIL import ImageOps
    from PIL.Image import Resampling

    def fitted(width: int, height: int) -> tuple[int, int]:
        scale = min(1, _LONGEST_EDGE / max(width, height), math.sqrt(most_pixels / width / height))
        return max(1, int(width * scale)), max(1, int(height * scale))

    width, height = image.size
    image.draft(None, fitted(width, height))  # A JPEG is decoded at a fraction of its size.
    factor = max(1, min(image.width // fitted(width, height)[0] // 2, *image.size))
    if factor > 1:
        image = _reduced(image, factor)
    was_wide = image.width > image.height
    ImageOps.exif_transpose(image, in_place=True)
    if (image.width > image.height) != was_wide:
        width, height = height, width
    image = _opaque(image).resize(fitted(width, height), Resampling.LANCZOS)
    image.info = {}
    return image, (width, height)


def _reduced(image: "Image", factor: int) -> "Image":
    """The image at a fraction of its size. It goes by strips, to make no copy of all its pixels."""
    from PIL import ExifTags, Image

    image.load()  # Which turns a TIFF.
    is_deep = image.mode.startswith(("I", "F"))
    mode = "F" if is_deep else "RGBA" if image.has_transparency_data else "RGB"
    small = Image.new(mode, (-(-image.width // factor), -(-image.height // factor)))
    rows = factor * max(1, _STRIP_PIXELS // image.width // factor)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        small.paste(strip.convert(mode).reduce(factor), (0, top // factor))
    turn = ExifTags.Base.Orientation
    small.getexif()[turn] = image.getexif().get(turn, 1)
    image.close()
    return small


def _opaque(image: "Image") -> "Image":
    """The image in 8 bits of grey or RGB. Servers drop an alpha channel, leaving black on black."""
    from PIL import Image, ImageStat

    if image.mode.startswith(("I", "F")):  # `convert` would clip all above 255 to white.
        image = image.convert("F")
        scale = 255 / (cast(float, image.getextrema()[1]) or 1)
        return image.point(lambda value: value * scale).convert("L")
    if not image.has_transparency_data:
        return image if image.mode in ("L", "RGB") else image.convert("RGB")
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    alpha = image.getchannel("A")
    drawn = ImageStat.Stat(image.convert("L"), alpha)
    is_light = drawn.extrema[0][0] > 200  # All that is drawn would vanish on white.
    flat = Image.new("RGB", image.size, "black" if is_light else "white")
    flat.paste(image, mask=alpha)
    return flat


def _encoded(image: "Image", *, is_photo: bool) -> tuple[bytes, str]:
    """PNG keeps the text of a screenshot sharp. A photo, and what is too large so, is JPEG."""
    ways = [("jpeg", {"quality": quality}) for quality in _QUALITIES]
    for format, options in ways if is_photo else [("png", {"compress_level": 3}), *ways]:
        image.save(file := io.BytesIO(), format, **options)
        if file.tell() <= _MOST_BYTES:
            break
    return file.getvalue(), f"image/{format}"
