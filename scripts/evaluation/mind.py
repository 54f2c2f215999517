"""The Mind as a contestant, with default settings."""

import json

from evaluation.attempt import Attempt
from meshd_nodes.client.conversation import Subscription
from meshd_nodes.client.run import new_id
from meshd_protocol.conversation import events
from meshd_protocol.wire.convert import unstructure


def attempt(rig, text, steps):
    """Ask in a new conversation, and stop it after `steps` replies.

    Nobody watches, so it approves only what stays in the sandbox, offline, or in a shared folder.
    """
    made, stopped = Attempt(), False
    with rig.laptop.connect() as mesh:
        id = mesh.request("conversation.send", {"id": new_id(), "text": text})["conversation"]
        feed = mesh.act(Subscription, mesh.session, id, "")
        while True:
            mesh.until(feed.has_news)
            match event := events.read(feed.take() or feed.result()):
                case events.Reply() if len(made.prompts) < steps:
                    calls = (
                        f"> {c.tool} {c.device} {json.dumps(c.args, ensure_ascii=False)}"
                        for c in event.calls
                    )
                    made.add_reply(event.text, calls, event.usage.input, event.usage.output)
                case events.Delta(output=False) | events.Reply() if len(made.prompts) == steps:
                    mesh.request("conversation.stop", {"conversation": id})
                    stopped = True
                case events.Result() | events.Noted():
                    made.transcript.append(event.text)
                case events.Asked(question=question) if not stopped:
                    args = question.pending.call.args
                    wider = args.get("network") or args.get("git") or args.get("sandbox") is False
                    answer = {
                        "question": unstructure(question),
                        "allow": not wider,
                        "mind": "local",
                    }
                    mesh.request("conversation.answer", answer)
                case events.Ended():
                    made.transcript += [event.error.message] if event.error else []
                    return made
