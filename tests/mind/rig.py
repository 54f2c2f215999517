"""A Mind as a Face sees it."""

import psutil

from meshd_nodes.client.conversation import Subscription
from meshd_nodes.client.run import new_id
from meshd_nodes.face.text.turns import retry
from meshd_nodes.face.view import ToolUse, View, apply
from meshd_protocol.conversation.events import read
from meshd_protocol.wire.convert import unstructure


class Watch:
    """A subscription, and the view that it gives."""

    def __init__(self, mind, conversation, **start):
        self.mind, self.id = mind, conversation
        self.view, self.events = View(), []
        mesh = mind.mesh
        self.feed = mesh.act(Subscription, mesh.session, conversation, mind.name, **start)

    def until(self, holds):
        while not (found := holds(self.view)):
            self.mind.mesh.until(self.feed.has_news)
            event = self.feed.take() or self.feed.result()
            self.events.append(event)
            self.view = apply(self.view, read(event))
        return found

    def of(self, kind):
        return [event for event in self.events if event["type"] == kind]

    def ended(self, count=1):
        self.until(lambda _: len(self.of("ended")) >= count)
        return self.of("ended")[count - 1]

    def question(self):
        return self.until(lambda view: view.head.questions or len(self.of("ended")))[0]

    def answer(self, allow=True, **more):
        question = self.question()
        self.mind.answer(question, allow, **more)
        self.until(lambda view: question not in view.head.questions)
        return question

    def say(self, text, **more):
        return self.mind.request(
            "send", id=more.pop("id", new_id()), conversation=self.id, text=text, **more
        )

    def retry(self):
        self.mind.request("send", **unstructure(retry(self.view)))

    def request(self, method, **body):
        return self.mind.request(method, conversation=self.id, **body)

    def items(self, kind):
        return [item for item in self.view.items if isinstance(item, kind)]

    @property
    def states(self):
        return [use.shown_state for use in self.items(ToolUse)]


class Mind:
    def __init__(self, device, model=None, name=""):
        """With a `name`, `device` is a Face of that device's Mind."""
        self.device, self.name = device, name
        self.mesh = device.connect()
        self._config = device.config.read_text()
        if model:
            model.install(device.state)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.mesh.close()
        self.device.config.write_text(self._config)

    def configure(self, text):
        self.device.config.write_text(f"{self._config}\n[mind]\n{text}\n")

    def request(self, method, **body):
        return self.mesh.request(f"conversation.{method}", body, self.name)

    def ask(self, text="Go.", **more):
        saved = self.request("send", **{"id": new_id(), "text": text, **more})
        return Watch(self, saved["conversation"])

    def answer(self, question, allow=True, **more):
        body = {"question": unstructure(question), "allow": allow, "mind": self.name or "local"}
        self.mesh.request("conversation.answer", body | more)


def sleeper():
    """A shell line that runs until it is killed, and that no other test has."""
    return f"sleep 600.{int(new_id(), 16)}"


def processes(line):
    """A sandbox has its own process ids, so they are found by their words."""
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if each.info["cmdline"] == line.split()]
