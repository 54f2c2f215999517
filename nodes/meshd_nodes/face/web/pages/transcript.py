"""How each item of a conversation looks."""

from attrs import frozen

from meshd_nodes.face.text.log import Log
from meshd_nodes.face.view import (
    Delivery,
    Ending,
    Item,
    ModelAnswer,
    ModelQuestion,
    Notice,
    Said,
    ToolUse,
    image_line,
)
from meshd_nodes.face.web import run_log
from meshd_nodes.face.web.downloads import image_link
from meshd_nodes.face.web.log_view import log_view
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.parts import (
    arguments,
    badge,
    block,
    dotted,
    long_text,
    problem,
    route,
    run_badge,
    with_commands,
)
from meshd_nodes.face.web.prose import markdown, plain
from meshd_nodes.face.web.screen import Screen
from meshd_protocol.conversation.events import PLANNED
from meshd_protocol.conversation.requests import StoredImage, TurnState


def entry_id(item: Item) -> str:
    return f"{type(item).__name__}-{item.id.encode(errors='replace').hex()}"


def _latest_lines(use: ToolUse) -> Content:
    """What a call that is folded shows of its output while it runs."""
    lines = Log(use.output[-1000:]).text().plain.rstrip().splitlines()[-3:]
    return bool(lines) and h("span.latest", [h("span", line) for line in lines], aria_hidden="true")


@frozen
class Entries:
    """Draws the items of one conversation."""

    screen: Screen
    mind: str
    conversation: str

    def draw(self, item: Item, *, is_match: bool = False) -> Content:
        """`is_match` marks what a search has found, where the page opens."""
        id = entry_id(item)
        match item:
            case Said():
                state = "delivered" if item.delivered else "saved"
                about = h("footer", dotted(item.sender_name, item.attached_text, state))
                said = self._images(item.images), h("p", plain(item.text)), about
                return h("article.said", said, id=id, data_match=is_match)
            case ModelAnswer():
                cut = item.state == "cut" and h("p.note", "This answer was cut short.")
                words = h("div.prose", markdown(item.text))
                return h("article.answer", words, cut, id=id, data_match=is_match)
            case ModelQuestion(inquiry=inquiry):
                options = inquiry.options and h("ol", [h("li", each) for each in inquiry.options])
                return h("article.inquiry", h("p", plain(inquiry.text)), options or None, id=id)
            case ToolUse():
                return h("details.call", self._summary(item), self._details(item), id=id)
            case Delivery():
                where = route("artifacts", mind=self.mind, id=item.artifact)
                return h("p.note", "Delivered ", h("a", item.what, href=where), id=id)
            case Notice():
                return h("p.note", with_commands(item.text), id=id)
            case Ending():
                ended = item.state is not TurnState.DONE and badge(item.state)
                spent = h("p.note", ended, item.spent.text)
                return h("div.ending", problem(item.error), spent, id=id)
        return None

    def _images(self, images: tuple[StoredImage, ...]) -> Content:
        def shown(image: StoredImage) -> Content:
            link = image_link(self.screen, self.mind, self.conversation, image.id)
            size = {"width": image.width, "height": image.height}
            picture = h("img", src=link, alt=image_line(image), loading="lazy", **size)
            return h("a", picture, href=link, target="_blank", title=image.name)

        return bool(images) and h("span.images", map(shown, images))

    def _summary(self, use: ToolUse) -> Content:
        return h(
            "summary",
            use.device and h("span.device", use.device),
            h("strong", use.tool),
            h("code", use.summary),
            run_badge(use.shown_state, use.exit_code),
            self._images(use.images),
            _latest_lines(use),
        )

    def _details(self, use: ToolUse) -> Content:
        where = route("chat", mind=self.mind, id=use.subtask)
        subtask = use.subtask and h("a", "Open it", href=where)
        args = dict(use.args)
        command = args.pop("command") if isinstance(args.get("command"), str) else ""
        return h(
            "div",
            h("p.note", dotted(use.decided, use.reason, subtask)),
            command and long_text(command, block),
            bool(args) and arguments(args),
            self._output(use),
            problem(use.error),
        )

    def _output(self, use: ToolUse) -> Content:
        text = use.output if use.result is None else use.interleaved or use.result
        if not use.prints:
            return h("pre.output", h("code", plain(text)), tabindex=0)
        run = "" if use.state == PLANNED else use.id
        download = run_log.link(self.screen, use.device, run, self.mind)
        return text and log_view(text, download=download)
