"""The files in static/. Their addresses hold a digest of them all, so a browser asks only once."""

import hashlib
from pathlib import Path
from typing import Final

from starlette.responses import Response
from starlette.routing import Route

_KINDS: Final = {
    ".css": "text/css",
    ".js": "text/javascript",
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".webmanifest": "application/manifest+json",
}
_ASK: Final = {"cache-control": "no-cache"}
_FOR_EVER: Final = {"cache-control": "max-age=31536000, immutable"}


def asset_routes() -> list[Route]:
    folder = Path(__file__).with_name("static")
    files = {path: path.read_bytes() for path in sorted(folder.iterdir()) if path.suffix in _KINDS}
    prefix = f"/static/{hashlib.sha256(b''.join(files.values())).hexdigest()[:12]}/"
    index = (folder / "index.html").read_text("utf-8").replace("/static/", prefix)

    def route(path: str, content: bytes | str, kind: str, headers: dict[str, str]) -> Route:
        async def respond(_: object) -> Response:
            return Response(content, headers=headers, media_type=kind)

        return Route(path, respond)

    return [
        route("/", index, "text/html", _ASK),
        # An installed page looks for its manifest where it was, also after an upgrade.
        *(route(f"/{p.name}", files[p], _KINDS[p.suffix], _ASK) for p in folder.glob("app*")),
        *(route(prefix + p.name, data, _KINDS[p.suffix], _FOR_EVER) for p, data in files.items()),
    ]
