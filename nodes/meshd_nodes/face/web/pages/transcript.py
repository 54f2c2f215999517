"""How each item of a conversation looks."""

from meshd_nodes.face.view import (
    Delivery,
    Ending,
    Item,
    ModelAnswer,
    ModelQuestion,
    Notice,
    Said,
    ToolUse,
)
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.parts import arguments, badge, dotted, problem, route, run_badge
from meshd_nodes.face.web.prose import markdown, plain
from meshd_protocol.conversation.requests import TurnState
from meshd_protocol.text import size_text


def entry_id(item: Item) -> str:
    return f"{type(item).__name__}-{item.id.encode(errors='replace').hex()}"


def entry(item: Item, mind: str) -> Content:
    id = entry_id(item)
    match item:
        case Said():
            attached = item.attached > 0 and f"attached {size_text(item.attached)}"
            about = dotted(item.sender_name, attached, "delivered" if item.delivered else "saved")
            return h("article.said", h("p", plain(item.text)), h("footer", about), id=id)
        case ModelAnswer():
            cut = item.state == "cut" and h("p.note", "This answer was cut short.")
            return h("article.answer", h("div.prose", markdown(item.text)), cut, id=id)
        case ModelQuestion(inquiry=inquiry):
            options = inquiry.options and h("ol", [h("li", each) for each in inquiry.options])
            return h("article.inquiry", h("p", plain(inquiry.text)), options or None, id=id)
        case ToolUse():
            return h("details.call", _call(item, mind), id=id)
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


def _call(use: ToolUse, mind: str) -> Content:
    subtask = use.subtask and h("a", "Open it", href=route("chat", mind=mind, id=use.subtask))
    text = use.output if use.result is None else use.result
    summary = h(
        "summary",
        use.device and h("span.device", use.device),
        h("strong", use.tool),
        h("code", use.summary),
        run_badge(use.shown_state, use.exit_code),
    )
    return summary, h(
        "div",
        h("p.note", dotted(use.decided, use.reason, subtask)),
        arguments(use.args),
        h("pre.output", h("code", plain(text)), tabindex=0, data_follows=use.result is None),
        problem(use.error),
    )
