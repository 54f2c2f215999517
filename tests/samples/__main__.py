"""Has real daemons write each data format, and stores the files. Older samples stay as they are."""

import argparse
import os
import shutil
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import trio

from meshd_nodes.mesh import peers
from meshd_nodes.storage.database import Database
from tests.devices import ROOT, Device, eventually, pair
from tests.mind.rig import Mind
from tests.scripted_model import Call, Say, ScriptedModel

_KEPT = ("identity", "*.toml", "*.db", "output/*/*", "artifacts/*")
_DELIVERED = "/etc/shells"  # Its path is stored, so it cannot be in the throwaway folder.


def fill(study, laptop, model):
    pair(laptop, study)
    study.cli("tag", "laptop", "portable", check=True)
    study.add_rule(effect="deny", command="rm")
    study.add_rule(effect="allow", peer="local", tool="write_file")
    with study.connect() as mesh:
        mesh.run("local", "echo out; echo err >&2; exit 3", shell=True, id="short")
        mesh.run("local", ["seq", "8000"], id="long")
        mesh.run("local", "echo Grüße > note", shell=True, id="write")
        mesh.call("local", "grep", pattern="G", id="read")
        mesh.run("local", ["rm", "note"], id="refused")
        mesh.request("call.stop", {"peer": "local", "id": "early"})
        mesh.run("local", ["sleep", "600"], id="crashed", detach=True)
    study.kill()
    study.up()
    eventually(lambda: study.json("jobs", "crashed")["state"] == "lost")
    with laptop.connect() as mesh:
        mesh.run("study", ["true"], id="remote")
    plan = {"name": "nightly", "cron": "0 3 * * *", "zone": "UTC", "target": "local"}
    study.request("schedule.add", {"id": "nightly", "plan": {**plan, "args": {"argv": ["true"]}}})
    study.cli("schedule", "pause", "nightly", check=True)
    model.script(Say("Looking.", Call("grep", device="study", pattern="G")), "It greets you.")
    model.script(Call("deliver", device="study", path=_DELIVERED), "Here it is.")
    with Mind(study, model) as mind:
        assert mind.ask("What does the note say?").ended()["state"] == "done"
        (delivery := mind.ask("Deliver the list of shells.")).answer()
        assert delivery.ended() and delivery.of("artifact")
    study.cli("down", check=True)


async def forget_addresses(path):
    """Or a test would dial whatever has that port by then."""
    with closing(Database(str(path), peers.MIGRATIONS)) as database:
        known = peers.Peers(database, "", "")
        for peer in known:
            peer.addresses = []
            await known.save(peer)


def main():
    parser = argparse.ArgumentParser(prog="scripts/sample", description=__doc__)
    parser.add_argument("name", help="usually the release that first writes these formats")
    if (sample := Path(__file__).parent / parser.parse_args().name).exists():
        parser.error(f"{sample} exists. Choose a new name.")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        study, laptop = (
            stack.enter_context(closing(Device(folder / name, name)))
            for name in ("study", "laptop")
        )
        study.set_limits(output_days=36500)
        fill(study.up(), laptop.up(), stack.enter_context(ScriptedModel()))
        trio.run(forget_addresses, study.state / "peers.db")
        files = [file for pattern in _KEPT for file in study.state.glob(pattern)]
        for file in files:
            for path in (folder.name, ROOT):
                assert os.fsencode(path) not in file.read_bytes(), f"{file.name} holds {path}"
        for file in files:
            copy = sample / file.relative_to(study.state)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


if __name__ == "__main__":
    main()
