"""A stand-in for an ntfy server."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOPIC = "s3cret-topic"


class Ntfy:
    """Takes messages while `status` is 200."""

    def __init__(self):
        self.status = 200
        messages = self._messages = queue.SimpleQueue()
        ntfy = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                sent = json.loads(self.rfile.read(int(self.headers["content-length"])))
                if (status := ntfy.status) == 200:
                    messages.put(sent | {"click": self.headers["x-click"]})
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"ntfy://127.0.0.1:{self._server.server_port}/{TOPIC}?mode=private"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def next(self):
        return self._messages.get(timeout=45)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
