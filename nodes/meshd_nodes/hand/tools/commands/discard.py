"""The output of what commands have left running, such as daemons."""

import trio

from meshd_nodes.platforms.children import Pipe


class Discard:
    """Keeps such pipes open and empty until they end, so that a next line kills no writer."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.pipes: set[Pipe] = set()
        self._nursery = nursery

    def add(self, pipe: Pipe) -> None:
        self.pipes.add(pipe)
        self._nursery.start_soon(self._empty, pipe)

    async def _empty(self, pipe: Pipe) -> None:
        try:
            while not pipe.ended:
                await pipe.readable()
                pipe.read_now()
        finally:
            self.pipes.remove(pipe)
            pipe.close()
