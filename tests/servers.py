"""Small servers and clients on loopback, to stand at the two ends of a forwarded port."""

import socket
import threading
from contextlib import suppress


def echo(connection):
    while data := connection.recv(1 << 20):
        connection.sendall(data)


class Server:
    """Runs `handle` in a thread for each connection. `address` may be a Unix socket's path."""

    def __init__(self, handle=echo, address="127.0.0.1", port=0):
        if address.startswith("/"):
            self._listener = socket.create_server(address, family=socket.AF_UNIX)
        else:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            self._listener = socket.create_server((address, port), family=family, backlog=1024)
            self.port = self._listener.getsockname()[1]
        self.connections = 0
        threading.Thread(target=self._accept, args=[handle], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self, handle):
        def serve(connection):
            with connection, suppress(OSError):
                handle(connection)

        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=serve, args=[connection], daemon=True).start()


def dial(port, host="127.0.0.1"):
    return socket.create_connection((host, port), timeout=45)


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 20), b""))


def echoes(connection):
    """Whether a byte comes back. False if the connection is over."""
    with suppress(ConnectionError):
        connection.sendall(b"x")
        return connection.recv(1) == b"x"
    return False


def serves(port, host="127.0.0.1"):
    """Whether a new connection leads to an echo."""
    with suppress(ConnectionError), dial(port, host) as connection:
        return echoes(connection)
    return False


def is_closed(port):
    with suppress(ConnectionResetError):
        try:
            dial(port).close()
        except ConnectionRefusedError:
            return True
    return False
