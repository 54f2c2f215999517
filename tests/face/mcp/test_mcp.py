"""`meshd mcp`, as the SDK's own client sees it."""

import json
import re
import signal
import subprocess
from base64 import b64decode
from contextlib import asynccontextmanager

import pytest
import trio
from mcp import Client, StdioServerParameters, types

from meshd_nodes.face.mcp.catalogue import McpCatalogue
from meshd_protocol.messages.runs import ToolInfo
from meshd_protocol.model_tools import model_tools
from tests.devices import eventually, is_alive, pair
from tests.pictures import opened, photo
from tests.policies import answer, set_policy, waiting

pytestmark = pytest.mark.needs("bwrap")
ERAS = ["legacy", "auto"]  # With the handshake, and the revision of 2026 without one.
CLIENT = {"name": "test", "version": "1"}


@pytest.fixture(autouse=True)
def policy(laptop, study):
    words = ("ls", "cat", "sleep")
    allowed = ({"effect": "allow", "tool": "run", "command": word} for word in words)
    set_policy(study, {laptop: {"access": "admin", "approver": True}}, *allowed)


@asynccontextmanager
async def connected(device, **options):
    program, *words = device.command
    server = StdioServerParameters(command=program, args=[*words, "mcp"], env=device.env)
    async with Client(server, cache=None, **options) as client:

        async def call(tool, progress=None, **arguments):
            result = await client.call_tool(tool, arguments, progress_callback=progress)
            call.failed = result.is_error
            return result.content[0].text

        call.client = client
        yield call


async def until(probe):
    return await trio.to_thread.run_sync(eventually, probe)


def id_in(text):
    return re.search(r"\w+-mcp", text)[0]


def state_of(device, id):
    return device.request("call.list", {"id": id})["jobs"][0]["status"]["state"]


def audit(hand):
    return hand.request("audit", {"limit": 1})["entries"][0]


def choosing(decision):
    return types.ElicitResult(action="accept", content={"decision": decision})


async def test_a_client_gets_the_devices_and_their_tools_with_no_model_set(laptop, study):
    (study.shared / "note.txt").write_text("héllo\n")
    async with connected(laptop) as call:
        tools = {tool.name: tool for tool in (await call.client.list_tools()).tools}
        assert tools["run"].input_schema["required"] == ["device", "command"]
        assert tools["run"].input_schema["properties"]["device"]["enum"] == ["laptop", "study"]
        assert "copy_to" not in tools
        assert "To run something twice" in call.client.instructions
        reading = {name for name, tool in tools.items() if tool.annotations.read_only_hint}
        assert reading == {
            *("info", "read_file", "list_dir", "grep", "find_files"),
            *("devices", "check_run", "read_output"),
        }
        assert tools["edit_file"].annotations.destructive_hint
        assert tools["web_fetch"].annotations.open_world_hint
        assert json.loads(await call("devices"))["devices"][1] == {"name": "study", "online": True}

        assert (await call("read_file", device="study", path="note.txt")).endswith("\nhéllo\n")
        assert not call.failed
        assert audit(study)["origin"] == "model"
        text = await call("run", device="study", command="cat note.txt absent")
        assert text.startswith("[run on study: failed, exit code 1]\nhéllo\n[stderr]\ncat: absent")
        assert call.failed

        for tool, arguments, complaint in [
            ("read_fil", {}, "Did you mean 'read_file'?"),
            ("info", {"device": "stud"}, "Did you mean 'study'?"),
            ("info", {}, "'device' must be one of: laptop, study"),
            ("read_file", {"device": "study", "pth": "x"}, "Did you mean 'path'?"),
            ("read_file", {"device": "study", "path": "x", "lines": 10**30}, "rejected"),
            ("run", {"device": "study", "argv": ["ls"]}, "Give a shell line"),
            ("check_run", {"id": 7}, "'id'"),
            ("check_run", {"id": "none-mcp"}, "no call with the id"),
        ]:
            assert complaint in await call(tool, **arguments)
            assert call.failed

        laptop.cli("run", "study", "--id", "mine", "--", "echo", "private", check=True)
        assert "No call of an MCP client" in await call("read_output", id="mine")


async def test_no_result_is_json_other_than_an_object(laptop, study):
    """Gemini CLI takes such a text for a structured result, and refuses it."""
    (study.shared / "list.json").write_text("[1]")
    async with connected(laptop) as call:
        for tool, arguments in (
            ("read_file", {"device": "study", "path": "list.json"}),
            ("list_dir", {"device": "study"}),
            ("run", {"device": "study", "command": "cat list.json"}),
            ("read_output", {"id": laptop.json("jobs")[0]["id"]}),
        ):
            with pytest.raises(json.JSONDecodeError):
                json.loads(await call(tool, **arguments))
            assert not call.failed


def test_branches_at_a_schemas_root_are_listed_as_one_object():
    by = [{"properties": {key: {"type": "string"}}, "required": [key]} for key in ("id", "name")]
    catalogue = McpCatalogue()
    catalogue.tools = model_tools({"study": [ToolInfo("a.find", "", {"anyOf": by}, "named")]}, {})
    tool = catalogue.listed()[0]
    assert "anyOf" in tool.description and "anyOf" not in tool.input_schema
    assert {*tool.input_schema["properties"]} == {"device", "id", "name"}


async def test_an_image_reaches_the_client_as_an_image(laptop, study):
    (study.shared / "me.jpg").write_bytes(photo())
    async with connected(laptop) as call:
        result = await call.client.call_tool("read_file", {"device": "study", "path": "me.jpg"})
    text, image = result.content
    assert text.text.endswith("[The image: 300x400.]")
    assert (image.mime_type, opened(b64decode(image.data)).size) == ("image/jpeg", (300, 400))


async def test_long_output_is_bounded_and_can_be_paged_whole(laptop, study):
    content = "".join(f"{number} é\n" for number in range(20_000))
    (study.shared / "long.txt").write_text(content)
    async with connected(laptop) as call:
        for tool, arguments in [
            ("run", {"command": "cat long.txt"}),
            ("read_file", {"path": "long.txt"}),
        ]:
            text = await call(tool, device="study", **arguments)
            assert len(text.encode()) < 33 * 1024
            assert text.endswith("19999 é\n")
            whole, offset = "", ["0"]
            while offset:
                page = await call("read_output", id=id_in(text), offset=int(offset[0]))
                heading, _, piece = page.partition("\n")
                whole, offset = whole + piece, re.findall(r"offset=(\d+)", heading)
            assert whole.endswith(content)
            assert whole.count("\n7 é\n") == 1


async def test_without_forms_it_names_the_command_and_the_call_runs_once(laptop, study):
    log, same = study.shared / "once", {"device": "study", "command": "echo x >> once; cat once"}
    async with connected(laptop) as call:
        text = await call("run", **same)
        first = id_in(text)
        assert f"\n    meshd approve {first}\n" in text
        assert "[run on study: waiting]" in await call("check_run", id=first)
        assert not log.exists()
        laptop.cli("approve", first, check=True)
        await until(lambda: state_of(laptop, first) == "succeeded")
        assert await call("run", **same) == "[run on study: succeeded]\nx\n"

        second = id_in(await call("run", **same))  # Its outcome was told, so this one is new.
        assert second != first
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.to_thread.run_sync, answer, laptop, second)
            assert (await call("run", **same)).endswith("]\nx\nx\n")

        set_policy(study, {laptop: {"access": "admin", "approver": False}})
        text = await call("run", **same)
        assert "run this on study" in text
    assert state_of(laptop, id_in(text)) == "cancelled"  # Nobody is left to take its result.
    assert log.read_text() == "x\nx\n"


@pytest.mark.parametrize("era", ERAS)
async def test_a_form_shows_the_whole_call_and_only_a_choice_in_it_approves(laptop, study, era):
    shown, replies, file = [], [], study.shared / era

    async def person(_context, params):
        shown.append(params.message)
        reply = replies.pop()
        return await reply() if callable(reply) else reply

    async def write(reply, content):
        replies[:] = [reply]
        return await call("write_file", device="study", path=era, content=content)

    async with connected(laptop, mode=era, elicitation_callback=person) as call:
        assert "succeeded" in await write(choosing("Allow once"), "one \x1b[2J\n")
        assert "  | +one \\x1b[2J" in shown[0]
        assert audit(study)["approved_by"] == "laptop (person, mcp)"

        for refusal in (choosing("Deny"), types.ElicitResult(action="decline")):
            assert "Denied by laptop" in await write(refusal, "two")
        for number, silence in enumerate([{"action": "cancel"}, {"action": "accept"}]):
            text = await write(types.ElicitResult(**silence), f"three {number}")
            assert "meshd approve" in text
            assert "cancelled" in await call("cancel_run", id=id_in(text))
        assert file.read_text() == "one \x1b[2J\n"

        async def too_late():
            await trio.to_thread.run_sync(answer, laptop, id_in(shown[-1]), False)
            return choosing("Allow once")

        assert "Denied by laptop" in await write(too_late, "four")

        assert "succeeded" in await write(choosing("Allow such calls for an hour"), "five")
        asked = len(shown)
        assert "succeeded" in await write(None, "six")
        assert (len(shown), file.read_text()) == (asked, "six")
        with laptop.connect("model", "another client") as other:  # The hour is this client's.
            run = other.start("study", "write_file", {"path": era, "content": "seven"})
            assert any(getattr(event, "state", "") == "waiting" for event in run)
            run.cancel()


async def test_an_answer_does_not_approve_terms_that_changed_after_they_were_shown(laptop, study):
    (elsewhere := study.home / "elsewhere").mkdir()

    shown = []

    async def person(_context, params):
        shown.append(params.message)
        id = id_in(params.message)
        grant = {"access": "admin", "approver": True, "share": [str(elsewhere)]}
        set_policy(study, {laptop: grant})
        await until(lambda: waiting(laptop).get(id, {}).get("folder") == str(elsewhere))
        return choosing("Deny" if shown[1:] else "Allow once")

    async with connected(laptop, elicitation_callback=person) as call:
        assert "Denied by" in await call("run", device="study", command="touch moved")
    assert [message.splitlines()[:2] for message in shown] == [
        ["| touch moved", f"run on study, sandboxed and offline: {folder}"]
        for folder in (study.shared, elsewhere)
    ]
    assert not [*study.home.rglob("moved")]


@pytest.mark.parametrize("era", ERAS)
async def test_a_file_that_changes_under_a_form_gets_a_fresh_one(laptop, study, era):
    (file := study.shared / f"changing-{era}").write_text("a\nb\nc\nold\n")
    shown = []

    async def person(_context, params):
        shown.append(params.message.splitlines()[:3])
        if not shown[1:]:
            file.write_text("a\nb\nc\nold\nmine\n")
        return choosing("Allow once")

    async with connected(laptop, mode=era, elicitation_callback=person) as call:
        text = await call("write_file", device="study", path=file.name, content="a\nb\nc\nnew\n")
    where = f"write_file on study: {file}"
    assert shown == [["| -old", "| +new", where], ["| -old ⏎ -mine", "| +new", where]]
    assert "succeeded" in text


@pytest.mark.parametrize("era", ERAS)
async def test_progress_shows_output_and_cancelling_stops_the_run(laptop, study, era):
    async def progress(_amount, _total, message):
        if message == "running on study: /usr":
            request.cancel()

    async with connected(laptop, mode=era) as call:
        with trio.CancelScope() as request:
            await call("run", progress, device="study", command="ls -d /usr; sleep 99")
        assert request.cancelled_caught
        await until(lambda: audit(study)["state"] == "cancelled")


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("first", ["stays", "is cancelled"])
async def test_a_call_that_is_repeated_while_it_runs_runs_once(laptop, study, era, first):
    set_policy(study, {laptop: "admin"}, {"effect": "allow", "tool": "run"})
    log, gate = (study.shared / f"{name}-{era}-{len(first)}" for name in ("log", "gate"))
    line = f"echo x >> {log}; until test -e {gate}; do sleep 0.05; done; cat {log}"
    requests, results = [trio.CancelScope(), trio.CancelScope()], []

    async def send(request, task_status):
        async def progress(_amount, _total, message):
            if message.startswith("running") and not following.is_set():
                following.set()
                task_status.started()

        following = trio.Event()
        with request:
            results.append(await call("run", progress, device="study", command=line))

    async with connected(laptop, mode=era) as call, trio.open_nursery() as nursery:
        for request in requests:
            await nursery.start(send, request)
        if first == "is cancelled":
            requests[0].cancel()
            await call("info", device="study")  # The cancel is ahead of this.
        gate.touch()
    assert log.read_text() == "x\n"
    assert len(results) == 1 + (first == "stays")
    assert all(text.startswith("[run on study: succeeded") for text in results)
    assert sum(text.endswith("To run it once more, repeat it now.\nx") for text in results) == 1


async def test_the_same_call_twice_at_once_asks_for_one_approval(laptop, study):
    async def send():
        results.append(await call("run", device="study", command="echo x >> twice"))

    results = []
    async with connected(laptop) as call, trio.open_nursery() as nursery:
        nursery.start_soon(send)
        nursery.start_soon(send)
        await until(lambda: results)
        assert list(waiting(laptop)) == [id_in(results[0])]
        await trio.to_thread.run_sync(answer, laptop, id_in(results[0]))
    assert "succeeded" in results[1] and (study.shared / "twice").read_text() == "x\n"


async def test_both_of_two_calls_at_once_hear_why_it_was_refused(laptop, study, new_device):
    async def send(device):
        results.append(await call("run", device=device, command="date"))

    set_policy(study, {laptop: "read"})
    pair(laptop, gone := new_device("gone"))
    async with connected(laptop) as call:
        await call("info", device="gone")
        gone.kill()
        await until(lambda: not laptop.sees(gone))
        for device, state in (("study", "rejected"), ("gone", "unreachable")):
            results = []
            async with trio.open_nursery() as nursery:
                nursery.start_soon(send, device)
                nursery.start_soon(send, device)
            assert all(text.startswith(f"[run on {device}: {state}]") for text in results)
            assert len({text.splitlines()[1] for text in results}) == 1
    laptop.request("unpair", {"peer": gone.id})


async def test_a_background_run_outlives_its_client_and_the_daemon(new_device):
    desk = new_device("desk")
    desk.add_rule(effect="allow", tool="run")
    async with connected(desk) as call:
        text = await call("start_run", command="echo serving; sleep 99")
        assert text.startswith("[start_run on desk: running]")
    async with connected(desk) as call:
        while "serving" not in await call("check_run", id=id_in(text), wait=0.1):
            assert not call.failed
        assert "cancelled" in await call("cancel_run", id=id_in(text))
        assert not call.failed

        desk.cli("down", check=True)
        desk.up()
        attic = new_device("attic")
        pair(desk, attic, "read")
        assert "succeeded" in await call("info", device="attic")
        attic.kill()
        await until(lambda: not desk.sees(attic))
        assert "[info on attic: unreachable]" in await call("info", device="attic")


def test_a_signal_cancels_the_calls_in_progress(laptop, study):
    server = laptop.spawn("mcp", stdin=subprocess.PIPE)
    client = {"protocolVersion": "2025-06-18", "capabilities": {}}
    run = {"name": "run", "arguments": {"device": "study", "command": "sleep 98"}}
    for message in (
        {"id": 1, "method": "initialize", "params": {**client, "clientInfo": CLIENT}},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": run},
    ):
        server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        server.stdin.flush()
        if message.get("id") == 1:
            server.stdout.readline()
    eventually(lambda: [e for e in study.request("audit")["entries"] if "98" in e["summary"]])
    server.send_signal(signal.SIGTERM)
    eventually(lambda: not is_alive(server.pid) and audit(study)["state"] == "cancelled")
