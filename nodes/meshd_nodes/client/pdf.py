"""A program that prints the text of the PDF on its stdin, as a JSON list of pages.

It is a process of its own so that it can be killed: a small file can keep pypdf busy for hours.
It stops after as many characters as its argument says, and fails on a damaged file.
"""

import io
import json
import sys

from pypdf import PdfReader


def main() -> None:
    pages, room = [], int(sys.argv[1])
    for page in PdfReader(io.BytesIO(sys.stdin.buffer.read())).pages:
        pages.append(page.extract_text().strip())
        if (room := room - len(pages[-1])) < 0:
            break
    json.dump(pages, sys.stdout)


if __name__ == "__main__":
    main()
