"""How each item of a conversation looks."""

from collections.abc import Callable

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
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.parts import arguments, badge, dotted, problem, route, run_badge
from meshd_nodes.face.web.prose import markdown, plain
from meshd_protocol.conversation.requests import StoredImage, TurnState
from meshd_protocol.text import size_text


def entry_id(item: Item) -> str:
    return f"{type(item).__name__}-{item.id.encode(errors='replace').hex()}"


def entry(item: Item, mind: str, image_link: Callable[[str], str]) -> Content:
    """`image_link` gives the address of an image, by its id."""
    id = entry_id(item)
    match item:
        case Said():
            attached = item.attached > 0 and f"attached {size_text(item.attached)}"
            about = dotted(item.sender_name, attached, "delivered" if item.delivered else "saved")
            images = _images(item.images, image_link)
            return h("article.said", h("p", plain(item.text)), images, h("footer", about), id=id)
        case ModelAnswer():
            cut = item.state == "cut" and h("p.note", "This answer was cut short.")
            return h("article.answer", h("div.prose", markdown(item.text)), cut, id=id)
        case ModelQuestion(inquiry=inquiry):
            options = inquiry.options and h("ol", [h("li", each) for each in inquiry.options])
            return h("article.inquiry", h("p", plain(inquiry.text)), options or None, id=id)
        case ToolUse():
            images = _images(item.images, image_link)
            return h("details.call", _call(item, mind, images), id=id)
        case Delivery():
            link = h("a", item.what, href=route("artifacts", mind=mind, id=item.artifact))
            return h("p.note", "Delivered ", link, id=id)
        case Notice():
            return h("p.note", item.text, id=id)
        case Ending():
            state = item.state is not TurnState.DONE and badge(item.state)
            spent = h("p.note", state, item.spent.text)
            return h("div.ending", problem(item.error), spent, id=id)
    return None


def _images(images: tuple[StoredImage, ...], link: Callable[[str], str]) -> Content:
    def shown(image: StoredImage) -> Content:
        size = {"width": image.width, "height": image.height}
        picture = h("img", src=link(image.id), alt=image_line(image), loading="lazy", **size)
        return h("a", picture, href=link(image.id), target="_blank", title=image.name)

    return bool(images) and h("span.images", map(shown, images))


def _call(use: ToolUse, mind: str, images: Content) -> Content:
    subtask = use.subtask and h("a", "Open it", href=route("chat", mind=mind, id=use.subtask))
    text = use.output if use.result is None else use.result
    summary = h(
        "summary",
        use.device and h("span.device", use.device),
        h("strong", use.tool),
        h("code", use.summary),
        run_badge(use.shown_state, use.exit_code),
        images,
    )
    return summary, h(
        "div",
        h("p.note", dotted(use.decided, use.reason, subtask)),
        arguments(use.args),
        h("pre.output", h("code", plain(text)), tabindex=0, data_follows=use.result is None),
        problem(use.error),
    )
