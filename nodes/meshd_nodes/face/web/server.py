"""Running the HTTP server until a signal ends it."""

from types import FrameType

import uvicorn

from meshd_nodes.face.web.address import Listening
from meshd_nodes.face.web.app import application
from meshd_nodes.face.web.screen import WebSite
from meshd_nodes.home import Home


def serve(home: Home, listening: Listening) -> None:
    site, tls = WebSite(home), listening.tls

    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            site.closing = True  # Or it would wait for the streams, which never end.
            super().handle_exit(sig, frame)

    config = uvicorn.Config(
        application(site, listening.hosts),
        ssl_context_factory=(lambda *_: tls) if tls else None,
        loop="asyncio",
        http="h11",
        ws="none",
        lifespan="off",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=6,
    )
    Server(config).run([listening.socket])
