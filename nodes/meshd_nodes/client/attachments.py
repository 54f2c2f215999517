"""Reading the files that go with a question. Each becomes a scaled image, or UTF-8 text."""

import codecs
import os
import sys
from collections.abc import Iterable
from typing import Any, Final

from meshd_nodes import images
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import size_text, well_formed

LARGEST_ATTACHMENT: Final = 15 * 1024 * 1024  # All together, so that they fit a message.
_PDF_SECONDS: Final = 60.0
_INSTEAD: Final = "Put it on a device with `meshd cp`, and name it in the question instead."
_MARKS: Final = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}

Path = str | os.PathLike[str]


def check_total(name: str, size: int, image_count: int) -> None:
    """Raise if one input cannot take this much. `name` is the file that was added last."""
    if size > LARGEST_ATTACHMENT:
        limit = size_text(LARGEST_ATTACHMENT)
        raise MeshError(Code.TOO_LARGE, f"With {name}, over {limit} is attached. {_INSTEAD}")
    images.check_count(image_count)


def too_large(name: str) -> MeshError:
    return MeshError(Code.TOO_LARGE, f"{name} is over {size_text(images.LARGEST_FILE)}. {_INSTEAD}")


def read_files(paths: Iterable[Path], beside: Iterable[bytes] = ()) -> list[dict[str, Any]]:
    """The `File`s of a `conversation.attach`, as plain values, that fit `beside` others.

    It blocks. Raises a `MeshError` that names the first file that cannot be attached.
    """
    files, contents = [], list(beside)
    for path in (os.fspath(each) for each in paths):
        try:
            with open(os.path.expanduser(path), "rb") as file:
                data = converted(path, file.read(images.LARGEST_FILE + 1))
        except OSError as error:
            code = Code.NOT_FOUND if isinstance(error, FileNotFoundError) else Code.INVALID
            hint = "It takes a file on this device. Name any other in the question."
            raise MeshError(code, f"Cannot attach {path}: {error.strerror}. {hint}") from None
        contents.append(data)
        image_count = sum(bool(images.format_of(each)) for each in contents)
        check_total(path, sum(map(len, contents)), image_count)
        files.append({"name": os.path.basename(path), "data": data})
    return files


def converted(name: str, data: bytes) -> bytes:
    """A file's content in the form that a Mind takes. Its metadata stays on this device."""
    if images.format_of(data):
        return images.prepare(name, data).data
    if len(data) > images.LARGEST_FILE:
        raise too_large(name)
    return (_pdf_text if data.startswith(b"%PDF-") else _text)(name, data).encode()


def _text(name: str, data: bytes) -> str:
    encoding = next((it for it, marks in _MARKS.items() if data.startswith(marks)), "utf-8-sig")
    try:
        if "\0" not in (text := data.decode(encoding)):
            return text
    except UnicodeDecodeError:
        if b"\0" not in data:
            remedy = "Convert it, say with iconv."
            raise MeshError(Code.INVALID, f"{name} is not UTF-8 text. {remedy}") from None
    raise MeshError(Code.INVALID, f"{name} is not text, an image or a PDF. {_INSTEAD}")


def _pdf_text(name: str, data: bytes) -> str:
    import json
    import subprocess

    reader = [sys.executable, "-P", "-m", "meshd_nodes.client.pdf", str(LARGEST_ATTACHMENT)]
    try:
        done = subprocess.run(
            reader, input=data, capture_output=True, timeout=_PDF_SECONDS, check=True
        )
    except subprocess.TimeoutExpired:
        why = f"takes over {_PDF_SECONDS:g} seconds to read. Attach only the pages that matter."
        raise MeshError(Code.TOO_LARGE, f"{name} {why}") from None
    except subprocess.CalledProcessError:
        why = "is a PDF that is damaged or needs a password. Print it to a new one."
        raise MeshError(Code.INVALID, f"{name} {why}") from None
    pages = json.loads(done.stdout)
    if sum(map(len, pages)) > LARGEST_ATTACHMENT:  # A small file can hold more.
        limit = size_text(LARGEST_ATTACHMENT)
        raise MeshError(Code.TOO_LARGE, f"{name} has over {limit} of text. {_INSTEAD}")
    if not any(pages):
        why = "is a PDF with no text, such as a scan. Attach its pages as images."
        raise MeshError(Code.INVALID, f"{name} {why}")
    numbered = (f"[Page {n}]\n{text or '[No text.]'}" for n, text in enumerate(pages, start=1))
    return well_formed("\n".join(["[Only the text of this PDF, without its pictures.]", *numbered]))
