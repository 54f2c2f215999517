"""A person at `meshd chat`, through Textual's pilot. They know only what is on the screen."""

import asyncio
import functools
import time
from contextlib import asynccontextmanager

from textual import events

from meshd_nodes.client.endpoint import open_socket
from meshd_nodes.face.chat.app import ChatApp
from meshd_nodes.face.chat.chat import Chat, fresh_place
from meshd_nodes.face.chat.presses import MOMENT
from meshd_nodes.face.chat.storage import ChatStorage
from meshd_nodes.face.connection import DaemonConnection
from meshd_nodes.home import Home

NARROW, WIDE = (80, 24), (120, 40)  # Only a wide terminal has room for the lists at its side.


def on_asyncio(test):
    """Textual does not run on trio."""
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


class Person:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app
        self.chat, self.main = pilot.app.chat, pilot.app.main
        self._last_key = None

    @property
    def screen(self):
        return "\n".join(line.text for line in self.app.screen._compositor.render_strips())

    @property
    def draft(self):
        return self.main.composer.text

    async def until(self, holds):
        deadline = time.monotonic() + 45
        while not holds():
            assert time.monotonic() < deadline and self.app.is_running, self.screen
            await asyncio.sleep(0.03)

    async def sees(self, *texts, without=None):
        def shown():
            screen = self.screen
            return all(text in screen for text in texts) and not (without and without in screen)

        await self.until(shown)

    def post(self, event, at=None):
        """`at` is when the terminal got it, however late a busy machine passes it on."""
        event.time = at or event.time
        self.app.post_message(event)

    async def press(self, *keys, at=None):
        """`pilot.press` would wait for an idle processor, which a busy machine never has.

        Without `at`, each press is meant, and so is not the second half of a double one.
        """
        for key in keys:
            if not at and key == self._last_key:
                await asyncio.sleep(self.app.pressed_at + MOMENT + 0.01 - time.monotonic())
            self._last_key = key
            self.post(events.Key(key, key if len(key) == 1 else None), at)
            await self.pilot.pause(0.01)

    async def type(self, text):
        before, self._last_key = self.draft, None
        self.app.post_message(events.Paste(text))
        await self.until(lambda: self.draft != before)

    async def say(self, text, key="enter"):
        await self.type(text)
        await self.press(key)

    def find(self, text):
        lines = enumerate(self.screen.splitlines())
        return next(((line.index(text), y) for y, line in lines if text in line), None)

    async def aim(self, text):
        """Where `text` is, once it has come to rest."""
        await self.until(
            lambda: (place := self.find(text)) and self.app.settled(*place, time.monotonic())
        )
        return self.find(text)

    async def click(self, text):
        await self.click_at(await self.aim(text))

    async def click_at(self, place, at=None):
        self._last_key = None
        for kind in (events.MouseDown, events.MouseUp):
            self.post(kind(None, *place, 0, 0, 1, False, False, False), at)
        await self.pilot.pause(0.01)

    async def answer(self, key):
        await self.until(lambda: self.main.card.ready)
        await self.press(key)


@asynccontextmanager
async def chatting(device, mind="local", *, reopen=False, place=None, size=NARROW):
    home = Home(device.state)
    storage = ChatStorage(home)
    place = storage.place() if reopen else place or fresh_place(mind)
    app = ChatApp(Chat(DaemonConnection(functools.partial(open_socket, home)), storage, place))
    async with app.run_test(size=size, notifications=True) as pilot:
        person = Person(pilot)
        await person.sees("^Q quit")
        yield person
