"""Who answers for a call, and what another device's Face may do."""

import pytest
from attrs import evolve

from meshd import MeshError
from meshd_nodes.client.conversation import RetriedRequest
from meshd_nodes.face.view import ModelAnswer, Said
from tests.devices import eventually, pair
from tests.mind.rig import Mind, Watch, processes, sleeper
from tests.policies import set_policy, waiting
from tests.proxy import Cut, Proxy
from tests.scripted_model import Call, Say, Stall, Status


@pytest.fixture(scope="module")
def paired_phone(module_device, laptop, study):
    """It reaches the laptop through a proxy. The study knows its key, and has no link to it."""
    phone, to_mind, to_hand = module_device("phone"), Proxy(laptop), Proxy(study)
    pair(phone, laptop, "none", at=to_mind.address)
    pair(phone, study, "none", at=to_hand.address)
    to_hand.close()
    eventually(lambda: not phone.sees(study))
    yield phone, to_mind
    to_mind.close()


@pytest.fixture
def proxy(paired_phone):
    return paired_phone[1]


@pytest.fixture
def phone(paired_phone, mind, laptop, proxy):
    proxy.heal()
    laptop.grant(paired_phone[0], face="operator")
    eventually(lambda: paired_phone[0].sees(laptop))
    with Mind(paired_phone[0], name="laptop") as face:
        yield face


@pytest.fixture
def write(request, study, laptop):
    """A call that the study asks about, and whether it has run."""
    set_policy(study, {laptop: "work"})
    file = study.shared / str(abs(hash(request.node.name)))
    call = Call("write_file", device="study", path=file.name, content="x")
    call.ran = file.exists
    return call


def approved_by(study):
    return study.request("audit", {"limit": 1})["entries"][0]["approved_by"]


def test_a_denied_call_does_not_run_and_a_second_answer_is_told_so(mind, script, write):
    script.script(write, "Oh.")
    watch = mind.ask()
    question = watch.answer(allow=False)
    with pytest.raises(MeshError) as late:
        mind.answer(question)
    assert late.value.code == "decided" and watch.ended()["state"] == "done"
    assert "Denied by laptop" in script.requests[1].results[0] and not write.ran()


def test_strict_asks_before_sending_and_one_answer_serves_the_hand(mind, study, script, write):
    script.script(Call("info", device="study"), write, "Done.")
    before = study.request("audit")["entries"]
    watch = mind.ask(mode="strict")
    assert watch.answer(allow=False).unsent
    with pytest.raises(MeshError, match="Approve this one once"):
        watch.answer(lasts=60)
    assert study.request("audit")["entries"] == before
    watch.answer()
    assert watch.ended()["state"] == "done" and write.ran() and len(watch.of("approval")) == 2
    assert approved_by(study) == "laptop (person, cli)"


def test_a_rule_added_while_strict_waits_keeps_the_call_from_being_sent(mind, script, write):
    script.script(write, "Oh.")
    watch = mind.ask(mode="strict")
    watch.question()
    mind.configure('[[mind.deny]]\ndevice = "study"')
    watch.answer()
    watch.ended()
    assert "deny rule" in script.requests[1].results[0] and not write.ran()


def test_auto_signs_only_where_the_hand_accepts_it(mind, laptop, study, script, write):
    script.script(write, write, "Done.")
    watch = mind.ask(mode="auto")
    assert 'accept = ["auto"]' in watch.question().note and not write.ran()
    set_policy(study, {laptop: {"access": "work", "accept": ["auto"]}})
    watch.answer()
    assert watch.ended()["state"] == "done" and len(watch.of("approval")) == 1
    assert approved_by(study) == "laptop (auto)"


@pytest.mark.parametrize("verdict", ["ALLOW", "Do not ALLOW this.", Status(400, "Down")])
def test_review_passes_a_call_or_sends_it_to_a_person(mind, laptop, study, script, write, verdict):
    set_policy(study, {laptop: {"access": "work", "accept": ["review"]}})
    script.script(write, verdict, "Done.")
    watch = mind.ask("Please write it", mode="review")
    if verdict != "ALLOW":
        watch.question()
        assert "The review did not pass it" in laptop.cli("approvals").stdout
        assert "The review did not pass it" in watch.answer(allow=False).note
    assert watch.ended()["state"] == "done" and write.ran() == (verdict == "ALLOW")
    assert ("review" in approved_by(study)) == (verdict == "ALLOW")
    assert "Please write it" in script.requests[1].said[0] and not script.requests[1].tools


def test_stop_withdraws_an_approval(mind, laptop, script, write):
    script.script(write)
    watch = mind.ask()
    watch.question()
    watch.request("stop")
    watch.ended()
    assert watch.states == ["cancelled"] and not watch.view.head.questions
    assert not any(hand["pending"] for hand in laptop.request("approvals")["hands"])


def test_the_hand_judges_an_operators_own_signature(phone, laptop, study, script, write):
    script.script(write, write, "Done.")
    watch = phone.ask()
    with pytest.raises(MeshError, match="phone is not one of its approvers"):
        watch.answer()
    watch.answer(allow=False)
    question = watch.question()
    assert "Denied by phone" in script.requests[1].results[0] and not write.ran()
    set_policy(study, {laptop: "work", phone.device: {"access": "none", "approver": True}})
    other = evolve(question.pending, call=evolve(question.pending.call, args={"path": "other"}))
    with pytest.raises(MeshError, match="not this device's signature on that call"):
        phone.answer(evolve(question, pending=other))
    phone.device.cli("approve", question.id, check=True)
    assert watch.ended()["state"] == "done" and write.ran()
    assert approved_by(study) == "phone (person, cli)"


def test_an_operator_cannot_loosen_the_mode_or_raise_a_budget(phone, script):
    script.script("Hi.")
    watch = phone.ask(mode="strict")
    phone.request("create", id="tight", mode="strict")
    for attempt in (
        lambda: phone.ask(mode="auto"),
        lambda: phone.ask(tokens=10**9),
        lambda: phone.ask(id="tight", mode="normal"),
        lambda: phone.request("create", id="loose", mode="review"),
        lambda: watch.say("Hi", mode="normal"),
        lambda: watch.request("mode", mode="normal"),
    ):
        with pytest.raises(MeshError, match="An operator cannot"):
            attempt()
    assert watch.ended()["state"] == "done"


def test_input_without_the_grant_is_refused_before_it_is_stored(phone, mind, laptop, script):
    id = mind.request("create", id="empty")["id"]
    before = mind.request("list")
    laptop.grant(phone.device, face="observer")
    watch = Watch(phone, id)
    watch.until(lambda view: view.current)
    with pytest.raises(MeshError, match="meshd grant phone --face operator"):
        watch.say("Hello")
    with laptop.connect("model") as mesh, pytest.raises(MeshError, match="not open to a model"):
        mesh.request("conversation.send", {"id": "m", "text": "Hello"})
    assert phone.request("list") == before
    laptop.grant(phone.device, face="none")
    assert phone.device.json("history", "--mind", "laptop")["error"]["code"] == "denied"
    mind.request("mode", conversation=id, mode="strict")
    with pytest.raises(MeshError, match="withdrawn"):
        watch.until(lambda view: view.head.mode == "strict")


def test_an_interjection_is_dropped_once_its_sender_is_no_operator(phone, mind, laptop, script):
    script.script(Say(gate := Stall(), Call("devices")), "Done.")
    watch = mind.ask("Mine")
    assert gate.reached.wait(30)
    phone.request("send", id="late", conversation=watch.id, text="Theirs", interject=True)
    laptop.grant(phone.device, face="observer")
    gate.release()
    watch.ended()
    assert script.requests[1].said == ["Mine"] and watch.of("dropped")


def test_a_face_that_drops_mid_answer_comes_back_to_one_whole_message(phone, mind, script, proxy):
    script.script(Say("One two ", first := Stall(), "three four ", second := Stall(), "five."))
    watch = phone.ask()
    watch.until(lambda view: view.draft and view.draft.text == "One two ")
    proxy.cut()
    watch.until(lambda view: view.stale)
    first.release()
    Watch(mind, watch.id).until(lambda view: view.draft and "four" in view.draft.text)
    proxy.heal()
    watch.until(lambda view: view.draft.text == "One two three four " and not view.stale)
    second.release()
    watch.ended()
    assert [answer.text for answer in watch.items(ModelAnswer)] == ["One two three four five."]


def test_input_whose_acknowledgement_is_lost_is_there_once(phone, mind, script, proxy):
    def lose_the_reply(message):
        if not message.inbound and len(message.data) > 50:  # Not a heartbeat.
            proxy.cut()
            raise Cut
        return [message.data]

    script.script("Once.")
    proxy.tamper, mesh = lose_the_reply, phone.mesh
    body = {"id": "unheard", "text": "Hello"}
    sending = mesh.act(RetriedRequest, mesh.session, "conversation.send", body, "laptop")
    mesh.until(lambda: sending.stale)
    eventually(lambda: script.requests)
    proxy.heal()
    watch = Watch(phone, mesh.result(sending)["conversation"])
    assert watch.ended()["text"] == "Once."
    assert len(watch.items(Said)) == len(watch.of("input")) == len(script.requests) == 1


def test_two_minds_stream_at_once_and_nothing_crosses_over(phone, script):
    gates = {"far": Stall(), "near": Stall()}
    script.otherwise = lambda request: Say("I am ", gates[request.said[0]], request.said[0])
    with Mind(phone.device, script) as own:
        watches = {"far": phone.ask("far", id="same"), "near": own.ask("near", id="same")}
        assert all(gate.reached.wait(30) for gate in gates.values())
        for name, watch in watches.items():
            gates[name].release()
            assert watch.ended()["text"] == f"I am {name}"


def test_unpairing_a_face_stops_its_turn_and_its_input_never_runs(mind, laptop, new_device, script):
    tablet = new_device("tablet")
    pair(tablet, laptop, "none", face="operator")
    script.script(Say(gate := Stall(), "Hm."), joined := Stall(), silence := Stall())
    own = mind.ask()
    assert gate.reached.wait(30)
    with Mind(tablet, name="laptop") as face:
        face.ask(conversation=own.id, interject=True)
        gate.release()
        assert joined.reached.wait(30)
        theirs = face.ask()
        assert silence.reached.wait(30)
        theirs.say("Queued")
        laptop.request("unpair", {"peer": "tablet"})
        with pytest.raises(MeshError):
            face.ask()
    watch = Watch(mind, theirs.id)
    assert watch.ended()["state"] == own.ended()["state"] == "stopped"
    watch.request("resume")
    watch.until(lambda _: watch.of("dropped"))
    assert len(script.requests) == 3


@pytest.mark.parametrize("by", ["command", "editor"])
def test_a_face_that_is_no_longer_an_operator_has_its_turn_stopped(phone, mind, laptop, script, by):
    script.script("Theirs.", own_reply := Stall(), silence := Stall())
    own = Watch(mind, phone.ask().id)
    own.ended()
    own.say("The owner goes on in the conversation that the phone began.")
    assert own_reply.reached.wait(30)
    theirs = Watch(mind, phone.ask().id)
    assert silence.reached.wait(30)
    if by == "command":
        laptop.grant(phone.device, face="observer")
    else:
        laptop.policy.write_text(laptop.policy.read_text().replace('"operator"', '"observer"'))
    assert script.requests[2].closed.wait(30)
    assert theirs.ended()["state"] == "stopped"
    own_reply.release()
    assert own.ended(2)["state"] == "done"


@pytest.mark.needs("bwrap")
def test_its_background_runs_end_too_even_after_a_restart(phone, mind, laptop, study, script):
    set_policy(study, {laptop: "work"}, {"effect": "allow", "tool": "run"})
    own, theirs = sleeper(), sleeper()
    for line in (own, theirs):
        script.script(Call("start_run", device="study", command=line), "It runs.")
    watch = mind.ask()
    watch.ended()
    phone.ask(conversation=watch.id).ended(2)
    eventually(lambda: processes(own) and processes(theirs))
    laptop.kill()
    laptop.up().grant(phone.device, face="none")
    eventually(lambda: not processes(theirs))
    assert processes(own)
    laptop.request("conversation.stop", {"conversation": watch.id})


@pytest.mark.parametrize("mode", ["strict", "normal", "review", "auto"])
@pytest.mark.parametrize("remote", [False, True])
def test_a_file_that_changes_under_a_question_gets_a_fresh_one(
    mind, phone, laptop, study, script, mode, remote
):
    set_policy(study, {laptop: "work", phone.device: {"access": "none", "approver": True}})
    (file := study.shared / f"{mode}-{remote}").write_text("old\n")
    script.script(Call("write_file", device="study", path=file.name, content="new\n"), "Done.")
    watch, face = mind.ask(mode=mode), phone if remote else mind
    first = watch.question()
    assert first.pending.preview == f"--- {file}\n+++ {file}\n@@ -1 +1 @@\n-old\n+new\n"
    file.write_text("old\nmine\n")
    for _ in range(2):  # Before and after the fresh question is there.
        with pytest.raises(MeshError, match="has changed since it was shown"):
            face.answer(first)
        watch.until(lambda _: len(watch.of("approval")) == 2)
    assert "-mine" in watch.question().pending.preview and file.read_text() == "old\nmine\n"
    face.answer(watch.question())
    assert watch.ended()["state"] == "done" and file.read_text() == "new\n"


@pytest.mark.needs("bwrap")
def test_strict_holds_a_write_to_its_card_where_the_hand_asks_nobody(
    mind, laptop, new_device, script
):
    hand = new_device("lenient", running=1)
    pair(laptop, hand)
    hand.add_rule(effect="allow", tool="write_file")
    (file := hand.shared / "f").write_text("old\n")
    script.script(Call("write_file", device="lenient", path="f", content="new\n"), "Done.")
    with laptop.connect() as mesh:
        blocker = mesh.run("lenient", ["sleep", "600"], detach=True)
        watch = mind.ask(mode="strict")
        watch.answer()
        watch.until(lambda _: watch.states == ["queued"])
        file.write_text("old\nmine\n")
        mesh.follow(blocker.id).cancel()
    watch.ended()
    laptop.request("unpair", {"peer": "lenient"})
    assert "nothing was written" in script.requests[1].results[0]
    assert file.read_text() == "old\nmine\n"


@pytest.mark.needs("bwrap")
def test_only_a_persons_answer_lets_a_command_write_git(mind, laptop, study, script):
    set_policy(study, {laptop: {"access": "work", "accept": ["auto"]}})
    script.script(Call("run", device="study", command="true", git=True), "Done.")
    watch = mind.ask(mode="auto")
    question = watch.question()
    assert "only a person can" in question.note and question.pending.accepts == ["person"]
    assert "it can plant hooks or settings" in laptop.cli("approvals").stdout
    with pytest.raises(MeshError, match="without --for"):
        watch.answer(lasts=60)
    watch.answer()
    assert watch.ended()["state"] == "done" and approved_by(study) == "laptop (person, cli)"


@pytest.mark.needs("bwrap")
def test_the_person_is_told_of_settings_that_a_command_leaves(mind, laptop, study, script):
    set_policy(study, {laptop: {"access": "work", "accept": ["auto"]}})
    script.script(Call("run", device="study", command="mkdir .vscode; echo made"), "Done.")
    said = laptop.cli("ask", "--mode", "auto", "Go", check=True)
    assert f"study has new settings that git or an editor would run: {study.shared}/.vscode" in (
        said.stdout + said.stderr
    )
    assert "succeeded]\\nmade" in script.requests[-1].raw.decode()


def test_a_retry_keeps_its_turns_stricter_mode_until_another_is_set(mind, script):
    script.script("Hello.", *[Status(400)] * 3)
    (watch := mind.ask(mode="auto")).ended()
    watch.say("Carefully.", mode="strict")
    watch.ended(2)
    watch.retry()
    watch.ended(3)
    watch.request("mode", mode="normal")
    watch.retry()
    watch.ended(4)
    assert [each["mode"] for each in watch.of("input")] == ["auto", "strict", "strict", "normal"]


def test_a_face_that_the_hand_does_not_know_is_told_so(mind, laptop, new_device, script, write):
    script.script(write, "Refused.")
    pair(tablet := new_device("tablet"), laptop, "none", face="operator")
    with Mind(tablet, name="laptop") as face:
        id = (watch := face.ask()).question().id
        assert not waiting(tablet)[id].get("accepts")
        with pytest.raises(MeshError, match=r"not paired with study.* grant tablet --approver"):
            watch.answer()
        watch.answer(allow=False)
        assert watch.ended()["text"] == "Refused." and not write.ran()
