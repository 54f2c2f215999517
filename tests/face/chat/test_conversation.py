"""A conversation in the chat of `phone`, which is only a Face. Its Mind is behind a proxy."""

import re

import pytest
from textual import events

from meshd_nodes.face.chat.attachments import completed, paths_in
from meshd_nodes.face.chat.storage import OpenConversation
from tests.devices import eventually
from tests.face.chat.rig import chatting, on_asyncio
from tests.face.only import face_of, long_conversation
from tests.mind.rig import Mind
from tests.pictures import opened, photo, plain
from tests.proxy import Cut
from tests.scripted_model import Call, Say, ScriptedModel, Stall, Status


@pytest.fixture(scope="module")
def phone(module_device, laptop):
    with face_of(laptop, module_device) as phone:
        yield phone


@pytest.fixture
def model(laptop, phone):
    phone.proxy.heal()
    eventually(lambda: phone.sees(laptop))
    with ScriptedModel() as model:
        model.install(laptop.state, window=1_000_000)
        yield model
        assert model.rejected == []


async def attach(you, path):
    await you.press("f4")
    await you.sees("Tab complete")
    you.post(events.Paste(str(path)))
    await you.sees(path.name)
    await you.press("enter")


@on_asyncio
async def test_a_device_that_is_no_mind_says_how_to_get_one_and_opens_on_it(phone, laptop, model):
    model.script("Hello.")
    laptop.grant(phone, face="none")
    async with chatting(phone, size=(100, 24)) as you:
        await you.sees("meshd grant phone --face operator")
        await you.type("Typed meanwhile")
        you.chat.set_mode("strict")
        laptop.grant(phone, face="operator")
        await you.sees("laptop  New conversation", "Typed meanwhile", without="meshd grant")
        await you.sees("strict mode", "F4 attach")
        await you.press("enter")
        await you.sees("Hello.")


@on_asyncio
async def test_files_and_a_mode_outlast_the_chat_and_a_cut_link(phone, model, tmp_path):
    model.script("Seen.")
    (cat := tmp_path / "a cat.jpg").write_bytes(photo())
    (archive := tmp_path / "a.zip").write_bytes(b"PK\0\xff")
    async with chatting(phone, "laptop", size=(160, 24)) as you:
        await attach(you, archive)
        await you.sees("meshd cp")
        await you.press("escape")
        await attach(you, cat)
        await you.sees("attach   a cat.jpg", without="Tab complete")
        you.chat.set_mode("strict")
    cat.unlink()
    phone.proxy.cut()
    async with chatting(phone, reopen=True) as you:
        await you.sees("a cat.jpg", "strict mode")
        await you.say("What is this?")
        await you.sees("sending  What is this? [a cat.jpg]")
    phone.proxy.heal()
    async with chatting(phone, reopen=True) as you:
        await you.sees("[image: a cat.jpg, 300x400", "Seen.", "strict mode")
    assert [opened(each).size for it in model.requests for each in it.images] == [(300, 400)]
    assert not [*(phone.state / "chat").glob("file-*")]


@on_asyncio
async def test_a_hanging_model_is_named_and_timed_and_a_failed_turn_is_retried(phone, model):
    model.script(Say(Stall()), Status(400), "At last.")
    async with chatting(phone, "laptop") as you:
        await you.say("Ask")
        await you.until(lambda: re.search(r"Waiting for \S+ to answer · .*\d s", you.screen))
        await you.say("word " * 100 + "END")
        await you.sees("… F6 opens", without="END")
        await you.press("f6")
        await you.sees("END")
        await you.press("escape", "up")
        await you.until(lambda: you.draft)
        await you.press("escape")
        await you.sees("Stopped.", "F5 retry")
        await you.press("f5")
        await you.sees("Failed.", "F5 retry")
        await you.press("f5", "f5")
        await you.sees("At last.", "done", without="F5 retry")
    assert len(model.requests) == 3 and model.requests[-1].said[-1].endswith("Ask")


@on_asyncio
async def test_with_no_right_to_approve_one_can_refuse_and_take_back_files(phone, laptop, model):
    model.script(Call("write_file", device="laptop", path="a", content=""), "Refused.", "Seen.")
    files = [("a.png", plain()), ("one.txt", b"One\n\n"), ("two.txt", b"[File: one.txt]\n")]
    laptop.grant(phone, approver=False)
    async with chatting(phone, "laptop", size=(100, 40)) as you:
        await you.say("Write")
        await you.sees("not an approver there", "^R Refuse", without="^Y")
        with Mind(laptop) as mind:
            send = {"id": "queued", "text": "Look", "conversation": you.chat.place.conversation}
            mind.request("attach", send=send, files=[{"name": n, "data": d} for n, d in files])
        await you.sees("queued   Look")
        await you.press("up")
        await you.sees("attach   two.txt", without="queued")
        image, *texts = map(you.chat.storage.load, you.chat.draft.extras.files)
        assert [(each.name, each.data) for each in texts] == files[1:] and image.name == "a.png"
        await you.answer("ctrl+r")
        await you.sees("Refused.")
        await you.press("enter")
        await you.sees("[image: a.png, 40x30", "Seen.")
    assert model.requests[-1].images


@on_asyncio
async def test_a_link_that_is_cut_while_input_is_taken_back_loses_no_text(phone, laptop, model):
    def cut_once_dropped(message):
        if not (message.inbound or mind.request("list")["conversations"][0]["queued"]):
            phone.proxy.heal()
            raise Cut
        return [message.data]

    model.script(stall := Stall())
    async with chatting(phone, "laptop") as you:
        await you.say("Begin.")
        await you.until(stall.reached.is_set)
        await you.say("Later.")
        await you.sees("queued   Later.")
        with Mind(laptop) as mind:
            phone.proxy.tamper = cut_once_dropped
            await you.press("up")
            await you.until(lambda: you.draft == "Later.")
    stall.release()


@on_asyncio
async def test_an_old_match_opens_without_all_that_follows_it(phone, laptop, model):
    with Mind(laptop) as mind:
        id, at = long_conversation(mind, model)
    async with chatting(phone, "laptop") as you:
        you.chat.open(OpenConversation("laptop", id), at)
        await you.sees("▌ The needle is here.", "^End latest")
        await you.press("enter", "pagedown")  # With nothing to send, it stays in that part.
        await you.sees("^End latest", without="The needle")
        assert you.chat.follower.shown.head.seq < you.chat.view.head.seq
        await you.press("ctrl+end")
        await you.sees("Finished.", without="^End")


def test_a_path_is_taken_as_typed_or_pasted_and_is_completed(tmp_path):
    (one := tmp_path / "it's one.txt").touch()
    (two := tmp_path / "two [2].txt").touch()
    assert paths_in(str(one)) == [str(one)]
    assert paths_in(f'"{one}" ' + str(two).replace(" ", "\\ ")) == [str(one), str(two)]
    assert completed(f"{tmp_path}/two [") == str(two)
    assert completed(str(tmp_path)) == f"{tmp_path}/"
