"""One device that is both Mind and Hand, for long work."""

from pathlib import Path

from meshd_nodes.client.run import new_id
from tests.mind.rig import Watch
from tests.policies import set_policy
from tests.scripted_model import Call

CODER = str(Path(__file__).with_name("coder.py"))


def govern(desk, *rules, accept=("auto",)):
    grant = {"access": "work", "share": [str(desk.shared)], "accept": [*accept]}
    local = type("Local", (), {"name": "local", "id": ""})
    set_policy(desk, {local: grant}, *rules)


def begin(mind, method, text="Go.", *, mode="auto", id=None, **body):
    send = {"id": id or new_id(), "text": text, "mode": mode}
    return Watch(mind, mind.mesh.request(method, {"send": send, **body})["conversation"])


def restarted(desk, watch, kill=True):
    """Kill the daemon, and give the same conversation under the next one."""
    if kill:
        desk.kill()
    watch.mind.mesh.close()
    watch.mind.mesh = desk.up().connect()
    return Watch(watch.mind, watch.id)


def write(path, content="x"):
    return Call("write_file", device="desk", path=path, content=content)


def shell(line, tool="run"):
    return Call(tool, device="desk", command=line)
