from random import Random

import pytest
from PIL import Image

from meshd_nodes.images import prepare
from meshd_protocol.errors import MeshError
from tests.pictures import PLACE, header_only, opened, photo, plain, saved


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_a_photo_is_turned_upright_and_loses_its_metadata(format):
    data = photo(format=format)
    assert PLACE in data
    picture = prepare("it", data)
    image = opened(picture.data)
    assert image.size == picture.original == (300, 400)
    assert image.getpixel((250, 50))[2] > 200 > image.getpixel((50, 350))[2]
    assert PLACE not in picture.data
    assert not image.getexif()


@pytest.mark.parametrize("format", ["GIF", "BMP", "PNG", "TIFF"])
def test_a_lossless_image_keeps_its_pixels(format):
    picture = prepare("it", plain("lime", format=format))
    assert picture.type == "image/png"
    assert opened(picture.data).getcolors() == [(40 * 30, (0, 255, 0))]


@pytest.mark.parametrize(
    ("size", "scaled"),
    [((1920, 1080), (1920, 1080)), ((300, 9000), (66, 2000)), ((9000, 1), (2000, 1))],
)
def test_only_what_is_beyond_the_limits_is_scaled(size, scaled):
    assert opened(prepare("it", plain(size=size)).data).size == scaled


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_a_photo_that_is_scaled_by_strips_is_turned_too(format):
    picture = prepare("it", photo((1600, 1200), format=format), most_pixels=120_000)
    image = opened(picture.data)
    assert picture.dimensions == "1200x1600, scaled to 300x400"
    assert image.getpixel((250, 50))[2] > 200 > image.getpixel((50, 350))[2]


def test_a_large_photo_and_noise_fit_every_provider():
    assert prepare("it", photo((4032, 3024))).dimensions == "3024x4032, scaled to 1247x1662"
    noise = Image.frombytes("RGB", (1000, 1000), Random(0).randbytes(3_000_000))
    picture = prepare("it", saved(noise, "BMP"))
    assert (picture.type, picture.width) == ("image/jpeg", 1000)
    assert len(picture.data) <= 2**20


@pytest.mark.parametrize(
    ("mode", "ground", "ink", "format"),
    [
        ("RGBA", (0, 0, 0, 0), (0, 0, 0, 255), "PNG"),
        ("RGBA", (0, 0, 0, 0), (255, 255, 255, 255), "PNG"),
        ("LA", (0, 0), (0, 255), "PNG"),
        ("I;16", 60000, 1000, "PNG"),
        ("F", 0.9, 0.1, "TIFF"),
        ("CMYK", (0, 0, 0, 0), (0, 0, 0, 255), "JPEG"),
        ("1", 1, 0, "TIFF"),
    ],
)
def test_a_drawing_stays_visible(mode, ground, ink, format):
    image = Image.new(mode, (32, 32), ground)
    image.paste(Image.new(mode, (16, 16), ink))
    for pixels in (32 * 32, 8 * 8):
        picture = prepare("it", saved(image, format), pixels)
        darkest, lightest = opened(picture.data).convert("L").getextrema()
        assert lightest - darkest > 200


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: header_only(10_000, 5001), "over 50 megapixels"),
        (lambda: header_only(12_000, 12_000), "over 50 megapixels"),
        (lambda: header_only(2**30, 2**30), "over 50 megapixels"),
        (lambda: plain().ljust(32 * 2**20 + 1), "over 32 MiB"),
        (lambda: photo()[:-900], "a JPEG image that is damaged"),
        (lambda: b"\0\0\0\x18ftypheic\0\0\0\0", "a HEIC image"),
        (lambda: b"%!PS-Adobe-3.0 EPSF-3.0", "not in a known image format"),
    ],
)
def test_a_refusal_names_the_cause(make, cause):
    with pytest.raises(MeshError, match=f"^it is {cause}"):
        prepare("it", make())
