"""Renaming and deleting conversations, and `meshd storage`."""

import random
from contextlib import closing

import pytest

from meshd_nodes.face.chat.storage import OpenConversation
from meshd_nodes.hand.runs import journal
from meshd_nodes.storage.database import Database
from meshd_protocol.errors import MeshError
from tests.browsers import Web
from tests.devices import eventually
from tests.face.chat.rig import chatting, on_asyncio
from tests.mind.rig import Mind, Watch, processes, sleeper
from tests.pictures import plain
from tests.policies import set_policy
from tests.scripted_model import Call, Say, Stall

FREE = [{"effect": "allow", "tool": name} for name in ("run", "write_file")]
WORD = "zqxjvkwombat"


def holding(device, word=WORD):
    """The files of the state folder with the word in them. The index may share its start."""
    files = [each for each in device.state.rglob("*") if each.is_file()]
    found = [f for f in files if word[2:].encode() in f.read_bytes() or word in str(f)]
    return {file.relative_to(device.state).parts[0].removesuffix("-wal") for file in found}


def refusal(action, *args, **more):
    with pytest.raises(MeshError) as caught:
        action(*args, **more)
    return caught.value


def listed(mind):
    return {each["id"]: each["title"] for each in mind.request("list")["conversations"]}


def said(mind, script, text, **more):
    script.script("Noted.")
    (watch := mind.ask(text, **more)).ended()
    return watch


def run(command, device="laptop", tool="run"):
    return Call(tool, device=device, command=command)


@pytest.mark.needs("bwrap")
def test_its_words_leave_the_disk_and_all_else_stays(mind, script, laptop, study):
    set_policy(laptop, {}, *FREE)
    set_policy(study, {laptop: "work"}, *FREE)
    kept = said(mind, script, "Remember the aardvark")
    script.script(
        Call("write_file", device="laptop", path=f"{WORD}.txt", content=f"{WORD}\n"),
        run(f"echo {WORD} > ~/note; yes {WORD} | head -c 100000"),
        Call("read_file", device="laptop", path=f"no-{WORD}"),
        Call("deliver", device="laptop", path=f"{WORD}.txt"),
        *(Call("subtask", task=f"Say {WORD}"), run(f"echo {WORD}", "study"), f"Sub {WORD}"),
        run(f"{(line := sleeper())} # {WORD}", tool="start_run"),
        f"Done {WORD}.",
    )
    picture = {"name": f"{WORD}.png", "data": plain()}
    send = {"id": "first", "text": f"Work on {WORD}"}
    watch = Watch(mind, mind.request("attach", send=send, files=[picture])["conversation"])
    assert watch.ended()["state"] == "done"
    eventually(lambda: processes(line))
    everywhere = {"mind.db", "calls.db", "journal.db", "output", "changes", "homes", "artifacts"}
    assert holding(laptop) == {*everywhere, "artifacts.db"}
    laptop.grant(study, access="admin", approver=True)
    for device in (laptop, study):
        with device.connect() as mesh:
            assert WORD in str(
                mesh.call("laptop", "show_changes", {"work": watch.id, "all": True}).result
            )
    (laptop.home / "Mesh" / f"{WORD}.txt").write_text("Edited since.")
    with laptop.connect() as mesh:
        assert WORD in str(mesh.call("laptop", "apply_changes", {"work": watch.id}).error)
    before = laptop.request("audit", {"limit": 100})["entries"]

    held = laptop.json("history", "last", "--delete")
    assert (held["subtasks"], held["artifacts"], held["devices"]) == (1, 1, ["study"])
    assert holding(laptop) == set() and not processes(line)
    assert "journal.db" in holding(study)
    assert (laptop.home / "Mesh" / f"{WORD}.txt").exists()
    assert "was deleted" in refusal(watch.until, lambda _: False).message
    assert listed(mind).keys() == {kept.id}
    assert [m["conversation"] for m in mind.request("search", words="aardvark")["matches"]] == [
        kept.id
    ]
    assert mind.request("search", words=WORD)["matches"] == []
    image = {"conversation": watch.id, "id": watch.of("input")[0]["images"][0]["id"]}
    assert refusal(mind.request, "image", **image).code == "not_found"

    # Nothing runs twice: the ids of its input and of its calls are still known.
    for conversation in ("", "last"):
        assert refusal(mind.request, "send", **send, conversation=conversation).code == "conflict"
    after = laptop.request("audit", {"limit": 100})["entries"]
    assert [(e["number"], e["id"]) for e in after] == [(e["number"], e["id"]) for e in before]
    again = {"peer": "laptop", "id": after[0]["id"], "tool": "run", "args": {"command": "true"}}
    assert refusal(laptop.request, "call.submit", again | {"watch": {}}).code == "conflict"
    watch.request("delete")
    assert kept.id in listed(mind)


def test_a_running_one_is_stopped_and_so_is_its_schedule(mind, script, laptop):
    script.script(Say(f"Thinking of {WORD} ", Stall()))
    watch = mind.ask()
    watch.until(lambda view: view.draft)
    watch.say(f"Queued {WORD}")
    plan = {"name": "daily", "every": 86400, "ask": "News?", "conversation": watch.id}
    laptop.request("schedule.add", {"id": "daily", "plan": plan})
    assert watch.request("holdings")["schedules"] == ["daily"]
    watch.request("delete")
    assert holding(laptop) == set() and len(script.requests) == 1
    assert laptop.request("schedule.remove", {"name": "daily"})["schedule"]["state"] == "stopped"


def test_who_may_rename_and_delete(mind, script, laptop, study):
    owners = said(mind, script, "The owner's")
    laptop.grant(study, face="observer")
    with Mind(study, name="laptop") as face:
        assert face.request("holdings", conversation=owners.id)["title"] == "The owner's"
        assert refusal(face.request, "rename", conversation=owners.id, title="x").code == "denied"
        assert refusal(face.request, "delete", conversation=owners.id).code == "denied"
        laptop.grant(study, face="operator")
        assert "that it began" in refusal(face.request, "delete", conversation=owners.id).message
        own = said(face, script, WORD)
        assert refusal(face.request, "delete", conversation="last").code == "invalid"
        own.request("delete")
    assert holding(laptop) == set()
    assert refusal(owners.request, "rename", title=" ").code == "invalid"
    owners.request("rename", title=" Taxes\n2026 ")
    assert listed(mind)[owners.id] == "Taxes 2026"


def test_a_kill_in_the_middle_and_a_retention(new_device, script):
    device = new_device("solo")
    with Mind(device, script) as mind:
        doomed, old = said(mind, script, WORD), said(mind, script, "yyquokka")
        used = said(mind, script, "A schedule writes here")
        plan = {"name": "daily", "every": 86400, "ask": "News?", "conversation": used.id}
        device.request("schedule.add", {"id": "daily", "plan": plan})
        (device.state / "artifacts.db").write_text("Damaged, which halts the erasing half way.")
        assert "not yet erased" in refusal(doomed.request, "delete").message
        assert doomed.id not in listed(mind) and not mind.request("search", words=WORD)["matches"]
        assert any("not yet erased" in line for line in device.request("status")["problems"])
    device.kill()
    (device.state / "artifacts.db").unlink()
    device.up()
    eventually(lambda: "conversation deleted" in (device.state / "meshd.log").read_text())
    assert not holding(device) and holding(device, "yyquokka")
    device.kill()
    device.config.write_text(f"{device.config.read_text()}[mind]\nkeep_days = 0.000001\n")
    device.up()
    eventually(lambda: old.id in (device.state / "meshd.log").read_text())
    assert not holding(device, "yyquokka")
    with Mind(device) as mind:
        assert listed(mind).keys() == {used.id}


def test_a_rewrite_keeps_rowids_and_no_copy_of_a_deleted_row(tmp_path):
    add = "INSERT INTO runs (id, caller, origin, tool, summary, created, state) VALUES"
    with closing(Database(str(tmp_path / "db"), journal.MIGRATIONS)) as database:
        database.read("PRAGMA secure_delete=OFF")  # As most builds of SQLite have it.
        for n in random.Random(1).sample(range(300), 300):
            database.write(f"{add} (?, '', '', '', ?, 0, '')", str(n), WORD * (n % 2 * n))
        database.write("DELETE FROM runs WHERE summary != ''")
        rows = [*map(tuple, database.read("SELECT rowid, id FROM runs ORDER BY 1"))]
        database.rewrite()
        assert [*map(tuple, database.read("SELECT rowid, id FROM runs ORDER BY 1"))] == rows
        assert not any(WORD.encode() in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.needs("bwrap")
def test_storage_shows_and_frees(mind, script, laptop):
    set_policy(laptop, {}, *FREE)
    script.script(run(f"yes {WORD} | head -c 200000 | tee ~/cache made"), "Done.")
    (watch := mind.ask("Fill it")).ended()
    parts = {each["name"]: each["size"] for each in laptop.request("storage.show")["parts"]}
    assert min(parts["output"], parts["homes"], parts["undo"]) > 150_000
    (laptop.home / "Mesh" / "made").unlink()
    shown = laptop.json("storage", "--free", "output", "--free", "homes", "--free", "undo")
    assert shown["freed"] > 450_000 and not holding(laptop) & {"output", "homes"}
    assert shown["conversations"]["largest"][0]["id"] == watch.id
    watch.request("delete")


@on_asyncio
async def test_in_the_chat(mind, script, laptop):
    watch = said(mind, script, "Plan the trip")
    async with chatting(laptop, place=OpenConversation("local", watch.id)) as person:
        await person.sees("Noted.")
        await person.press("ctrl+p")
        await person.sees("Compact")
        await person.press(*"Rename")
        await person.sees("another title", without="Compact")
        await person.press("enter")
        await person.sees("Enter save")
        await person.press(*"Rome", "enter")
        await person.until(lambda: listed(mind)[watch.id] == "Rome")
        await person.press("ctrl+p")
        await person.sees("Compact")
        await person.press(*"Delete")
        await person.sees("Erase this", without="Compact")
        await person.press("enter")
        await person.sees("Delete “Rome”?")
        await person.press("d")
        await person.sees("Press y")
        assert watch.id in listed(mind)
        await person.press("y")
        await person.sees("It is deleted.", without="Noted.")
    assert watch.id not in listed(mind)


def test_on_the_page(mind, script, laptop):
    watch = said(mind, script, "Plan the party")
    which = {"mind": "local", "conversation": watch.id}
    with closing(Web(laptop)) as web:
        operator = web.headers()

        def shows(text, **parameters):
            page = {"page": "storage", "parameters": parameters}
            with web.request("/stream", page, **operator) as stream:
                return next(line for line in map(bytes.decode, stream) if text in line)

        web.request("/do/storage.rename", {**which, "title": "<b>Party"}, **operator).close()
        assert "&lt;b&gt;Party" in shows("The largest conversations")
        assert "data-confirm" in shows("storage.delete", id=watch.id)
        web.request("/do/storage.delete", which, **operator).close()
    assert watch.id not in listed(mind)
