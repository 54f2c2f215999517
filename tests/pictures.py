"""Image files for tests."""

import io
import struct
import zlib

from PIL import ExifTags, Image

PLACE = b"Baker Street"


def saved(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def plain(colour="red", size=(40, 30), format="PNG"):
    return saved(Image.new("RGB", size, colour), format)


def opened(data):
    return Image.open(io.BytesIO(data))


def photo(size=(400, 300), format="JPEG"):
    """As a phone saves it: on its side, with where it was taken. Upright, its top half is blue."""
    image, exif = Image.new("RGB", size, "red"), Image.Exif()
    image.paste("blue", (0, 0, size[0] // 2, size[1]))
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.ImageDescription] = PLACE.decode()
    if format != "TIFF":
        exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSAreaInformation: PLACE}
    return saved(image, format, exif=exif, comment=PLACE, xmp=PLACE)


def header_only(width, height):
    """A PNG that claims this size. Decoding it would fail."""
    data = plain()
    header = b"IHDR" + struct.pack("!II", width, height) + data[24:29]
    return data[:12] + header + struct.pack("!I", zlib.crc32(header)) + data[33:]
