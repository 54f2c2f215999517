"""A device that is only a Face, and a long conversation for it to read."""

from contextlib import closing, contextmanager

from tests.devices import pair
from tests.proxy import Proxy
from tests.scripted_model import Call, Say


@contextmanager
def face_of(mind, make_device):
    """`phone`, an operator of `mind`, to which its link passes through `phone.proxy`."""
    phone = make_device("phone", up=False)
    phone.config.write_text(f'roles = ["face"]\n{phone.config.read_text()}')
    with closing(Proxy(mind)) as phone.proxy:
        pair(phone.up(), mind, at=phone.proxy.address, face="operator")
        yield phone


def long_conversation(mind, model, steps=5, calls=50):
    """Its id, and the event of the one answer with "needle", which many steps follow."""
    texts = ["Before.", "The needle is here.", *(f"Step {n}." for n in range(steps))]
    model.script(*(Say(text, *[Call("devices")] * calls) for text in texts), "Finished.")
    watch = mind.ask(tokens=10**9)
    watch.ended()
    (match,) = mind.request("search", words="needle", conversation=watch.id)["matches"]
    return watch.id, match["seq"]
