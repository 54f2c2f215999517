"""The web page in Chromium, against real daemons."""

import re
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from meshd_nodes.mind.models.settings import Price
from tests.browsers import Web, chromium, new_context
from tests.devices import eventually, pair
from tests.mind.rig import Mind
from tests.pictures import plain
from tests.proxy import Proxy
from tests.scripted_model import Call, Cut, Say, ScriptedModel, Stall, Status

pytestmark = pytest.mark.needs("chromium-headless-shell", "bwrap")
expect.set_options(timeout=45_000)

PHONE, DESK = {"width": 390, "height": 844}, {"width": 1440, "height": 900}
HOSTILE = "<img src=x onerror=alert(1)><b>\x1b[31m\u202e"
AS_TEXT = r"<img src=x onerror=alert(1)><b>\x1b[31m\u202e"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def study(module_device, laptop):
    """A Hand and a Mind, whose link to `laptop` passes through `study.proxy`."""
    study = module_device("study")
    with closing(Proxy(study)) as study.proxy:
        pair(laptop, study, at=study.proxy.address, face="operator")
        yield study


@pytest.fixture(scope="module")
def server(laptop, study):
    with ScriptedModel() as model:
        model.install(laptop.state)
        model.install(study.state)
        yield model


@pytest.fixture
def model(server):
    server.reset()
    yield server
    assert server.rejected == []


@pytest.fixture
def mind(laptop, model):
    with Mind(laptop) as mind:
        yield mind


@pytest.fixture(scope="module")
def web(laptop):
    with closing(Web(laptop)) as web:
        yield web


@pytest.fixture(scope="module")
def operator(browser, web):
    with closing(new_context(browser, viewport=DESK, base_url=web.url)) as context:
        context.set_default_timeout(45_000)
        web.enter(context).close()
        yield context


@pytest.fixture
def visit(operator, laptop, study):
    """Opens a page, which must raise no error and break no rule of the security policy."""
    faults = []

    def visit(route="#/chat"):
        page = operator.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
        page.goto(f"/{route}")
        page.locator("main > *").wait_for()
        return page

    eventually(lambda: laptop.sees(study))
    yield visit
    study.proxy.heal()
    for page in operator.pages:
        page.evaluate("""for (const key of Object.keys(localStorage))
            if (key !== "key") localStorage.removeItem(key)""")
        page.close()
    assert faults == []


@pytest.fixture
def stranger(browser):
    with closing(browser.new_context(viewport=DESK)) as context:
        context.set_default_timeout(45_000)
        yield context


def say(page, text, key="Enter"):
    page.get_by_label("Message").fill(text)
    page.keyboard.press(key)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def state(page):
    return page.locator("#head .badge")


def answers(page):
    return page.locator("#transcript .answer")


def inputs(device, text):
    log = device.cli("history", "last", "--export", "jsonl", check=True).stdout.splitlines()
    return [line for line in log if '"type": "input"' in line and text in line]


def test_an_answer_streams_as_markdown_and_a_reopened_page_gets_it_whole(visit, model):
    model.script(Say("# Plan\n\nFirst **this**, ", gate := Stall(), "then that.\n\n- a\n- b"))
    page = visit()
    say(page, "Make a plan")
    expect(page.locator("#draft strong")).to_have_text("this")
    page.close()
    page = visit("")
    expect(page.locator("#draft")).to_have_text("Plan First this,")
    expect(state(page)).to_have_text("running")
    gate.release()
    expect(state(page)).to_have_text("done")
    expect(answers(page)).to_have_text(["Plan First this, then that. a b"])
    expect(page.locator("#draft")).to_be_empty()
    expect(page.locator(".said")).to_have_text(["Make a planlaptop · delivered"])
    expect(page.locator("#head")).to_contain_text(re.compile(r"[1-9][\d,]+ tokens"))


def test_a_retried_answer_is_shown_once(visit, model):
    model.script(Say("Half an ans", gate := Stall(), Cut()), "One answer.")
    page = visit()
    say(page, "Try")
    expect(page.locator("#draft")).to_contain_text("Half an")
    gate.release()
    expect(answers(page)).to_have_text(["One answer."])
    expect(page.locator("#reading")).not_to_contain_text("Half")


def test_two_pages_show_the_same_and_one_answer_serves_both(visit, mind, model, study):
    (study.shared / "site.conf").write_text("limit 1m\n")
    model.script(
        Call("edit_file", device="study", path="site.conf", old="1m", new="50m"), "Raised."
    )
    route = f"#/chat?id={mind.ask('Raise it').id}"
    one, other = visit(route), visit(route)
    for page in (one, other):
        expect(page.locator(".approval .added").last).to_have_text("+limit 50m")
    press(one, "Approve")
    for page in (one, other):
        expect(answers(page)).to_have_text(["Raised."])
        expect(page.locator(".approval")).to_have_count(0)
        expect(page.locator(".call")).to_contain_text("approved by laptop")
    assert (study.shared / "site.conf").read_text() == "limit 50m\n"
    assert study.json("audit")[-1]["approved_by"].startswith("laptop (person, browser ")


def test_a_card_that_is_out_of_date_approves_nothing(visit, laptop, study):
    with laptop.connect("model") as first, study.connect("model") as second:
        shown = first.start("study", "run", {"command": "touch shown"}, id="same")
        page = visit("#/approvals")
        expect(page.locator(".approval")).to_contain_text("touch shown")
        expect(page).to_have_title("(1) Approvals · meshd")
        held = []
        page.route("**/do/*", lambda route: held.append(route))
        press(page, "Approve")
        shown.cancel()
        swapped = second.start("local", "run", {"command": "touch swapped"}, id="same")
        expect(page.locator(".approval")).to_have_text([re.compile("touch swapped")])
        held[0].continue_()
        expect(page.locator("#toast.problem")).to_contain_text("same")
        page.unroute("**/do/*")
        press(page, "Deny")
        assert swapped.wait().state == "rejected"
        expect(page.get_by_text("Nothing waits for approval")).to_be_visible()
    assert not (study.shared / "swapped").exists()


def test_an_approval_for_an_hour_is_listed_audited_and_revoked(visit, laptop):
    with laptop.connect("model", "editor") as mesh:
        run = mesh.start("local", "write_file", {"path": "hourly", "content": "x"})
        page = visit("#/approvals")
        press(page, "For an hour")
        assert run.wait().state == "succeeded"
    expect(page.locator(".item")).to_contain_text("laptop (editor) on laptop")
    press(page, "Revoke")
    expect(page.locator(".item")).to_have_count(0)
    page.get_by_role("link", name="Audit").click()
    expect(page.locator(".item").first).to_contain_text(f"revoke {run.id}")
    expect(page.locator(".item").nth(1)).to_contain_text("decided by laptop (person, browser ")
    page.get_by_label("State").select_option("lost")
    expect(page.get_by_text("No calls match")).to_be_visible()


def test_input_is_queued_interjected_held_by_a_stop_and_resumed(visit, model):
    model.script(Say("Once upon ", Stall()), "Second.")
    page = visit()
    say(page, "A story")
    expect(page.locator("#draft")).to_contain_text("Once")
    say(page, "Next")
    say(page, "Shorter", "Control+Enter")
    rows = page.locator("#queue .queued")
    expect(rows.locator(".badge")).to_have_text(["queued", "queued · interjects"])
    page.keyboard.press("Control+.")
    expect(state(page)).to_have_text("stopped")
    assert model.requests[0].closed.wait(30)
    expect(answers(page)).to_contain_text("cut short")
    expect(rows.locator(".badge")).to_have_text(["held", "held · interjects"])
    rows.filter(has_text="Shorter").get_by_role("button", name="Remove").click()
    press(page, "Yes, remove")
    expect(rows.locator(".badge")).to_have_text(["held"])
    page.get_by_label("Mode").select_option("strict")
    expect(page.get_by_text("The mode is now strict.")).to_be_visible()
    press(page, "Resume")
    expect(answers(page).last).to_have_text("Second.")
    assert model.requests[1].said[-1].endswith("Next")


def test_a_long_held_queue_leaves_resume_in_sight(visit, mind, model):
    model.script(gate := Stall())
    page = visit()
    say(page, "A story")
    assert gate.reached.wait(30)
    for number in range(12):
        mind.request("send", id=f"long-queue-{number}", conversation="last", text="More")
    mind.request("stop", conversation="last")
    expect(page.get_by_role("button", name="Resume")).to_be_in_viewport(ratio=1)


def test_a_call_folds_open_to_live_output_all_by_keyboard(visit, model, study):
    line = "echo tick; until [ -e go ]; do sleep 0.05; done; echo tock"
    model.script(Call("run", device="study", command=line), "Ran.")
    page = visit()
    expect(page.get_by_label("Message")).to_be_focused()
    page.keyboard.type("Run it\n")
    expect(page.locator(".approval")).to_contain_text("Runs sandboxed and offline.")
    for key in ("Escape", "a", "Tab", "Tab", "Tab", "Tab"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Approve")).to_be_focused()
    expect(page.get_by_role("button", name="Approve")).to_be_enabled()
    page.keyboard.press("Enter")
    expect(page.locator("#reading")).to_be_focused()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    output = page.locator(".call .log pre")
    expect(output).to_have_text("tick")
    (study.shared / "go").touch()
    expect(state(page)).to_have_text("done")
    expect(output).to_contain_text("tick\ntock")
    expect(output).to_be_visible()
    expect(page.locator(".call summary")).to_be_focused()
    page.keyboard.press("3")
    expect(page.locator("a.item").first).to_contain_text("echo tick")


def test_a_cut_link_to_the_mind_keeps_the_page_and_loses_nothing(visit, model, study):
    model.script(Say("Before ", gate := Stall(), "after."), "Second.")
    page = visit()
    page.get_by_label("New on study").click()
    expect(page.locator("#head h1")).to_have_text("New conversation on study")
    say(page, "Far away")
    expect(page.locator("#draft")).to_have_text("Before")
    study.proxy.cut()
    expect(state(page)).to_have_text("stale")
    expect(page.locator("#transcript-problem")).to_contain_text("study is out of reach")
    expect(page.locator("#mind-study")).to_contain_text(re.compile("study is offline.*Far away"))
    expect(page.locator("#draft")).to_have_text("Before")
    say(page, "Never sent")
    expect(page.locator("#toast.problem")).to_contain_text("study")
    expect(page.get_by_label("Message")).to_have_value("Never sent")
    gate.release()
    study.proxy.heal()
    expect(answers(page)).to_have_text(["Before after."])
    expect(page.locator("#transcript-problem")).to_be_empty()
    assert not inputs(study, "Never sent")
    page.get_by_label("Mode").select_option("auto")
    expect(page.locator("#toast.problem")).to_contain_text("cannot loosen the mode")
    # The news that study is back comes by a poll, and so may come only now.
    recovery = page.locator("script[src]").get_attribute("src").replace("main.js", "recovery.js")
    page.evaluate("async (path) => (await import(path)).cameBack('study')", recovery)
    expect(page.locator("#toast.problem")).to_contain_text("only on study")
    expect(page.get_by_label("Mode")).to_have_value("normal")


@pytest.mark.parametrize("arrives", [True, False])
def test_input_that_was_never_acknowledged_is_there_once(visit, mind, model, laptop, arrives):
    model.script("First.", "Second.")
    page = visit(f"#/chat?id={mind.ask().id}")
    expect(state(page)).to_have_text("done")
    page.route("**/do/*", lambda route: (arrives and route.fetch(), route.abort()))
    say(page, "Only once")
    expect(page.locator("#unsent")).to_contain_text("not saved yet")
    expect(page.locator(".said")).to_have_count(1 + arrives)
    page.close()
    page = visit("")
    expect(answers(page)).to_have_text(["First.", "Second."])
    expect(page.locator("#unsent")).to_be_empty()
    assert len(inputs(laptop, "Only once")) == 1


def test_two_minds_stream_at_once_and_nothing_crosses_over(visit, mind, model, laptop):
    model.script(Say("Near ", near := Stall(), "end."), Say("Far ", far := Stall(), "end."))
    page = visit(f"#/chat?id={mind.ask('The near one').id}")
    expect(page.locator("#draft")).to_have_text("Near")
    page.get_by_label("Message").fill("A near draft")
    with Mind(laptop, name="study") as other:
        other.ask("The far one")
    page.get_by_role("link", name="The far one").click()
    expect(page.locator("#draft")).to_have_text("Far")
    expect(page.get_by_label("Message")).to_have_value("")
    near.release()
    expect(page.get_by_role("link", name="The near one")).not_to_contain_text("running")
    far.release()
    expect(answers(page)).to_have_text(["Far end."])
    page.go_back()
    expect(answers(page)).to_have_text(["Near end."])
    expect(page.get_by_label("Message")).to_have_value("A near draft")


def test_the_draft_and_the_conversation_outlast_a_resize_and_the_page(visit, mind, model):
    model.script(f"```\n{'wide ' * 99}\n```\n\n{'x' * 300}\n\n|{'a|' * 40}\n|{'-|' * 40}")
    page = visit(f"#/chat?id={mind.ask('About narwhals').id}")
    expect(state(page)).to_have_text("done")
    page.keyboard.type("Half a")
    page.keyboard.press("Shift+Enter")
    page.set_viewport_size(PHONE)
    page.keyboard.type("thought")
    assert page.locator("#reading").evaluate("e => e.scrollWidth") <= PHONE["width"]
    expect(page.locator("#send")).to_be_in_viewport(ratio=1)
    press(page, "Conversations")
    page.get_by_label("Search conversations").fill("narwhal")
    page.keyboard.press("Enter")
    expect(page.locator("#mind-local .excerpt")).to_have_text(["About narwhals"])
    page.close()
    page = visit("")
    expect(page.locator("#head h1")).to_have_text("About narwhals")
    expect(page.get_by_label("Message")).to_have_value("Half a\nthought")


def test_attached_images_and_those_of_a_call_are_shown(visit, mind, model, study, tmp_path):
    (tmp_path / HOSTILE).write_bytes(plain("red", (640, 400)))
    (study.shared / "chart.png").write_bytes(plain("blue", (1900, 300)))
    model.script(Say(Call("read_file", device="study", path="chart.png")), "They differ.")
    ended = mind.mesh.ask("Compare.", attach=tmp_path / HOSTILE)
    page = visit(f"#/chat?id={ended['conversation']}")
    for where, width in ((".said", 640), (".call", 1900)):
        expect(page.locator(f"{where} img")).to_have_js_property("naturalWidth", width)
    link = page.locator(".call img").get_attribute("src")
    assert page.request.get(link.replace("&id=", "&id=0")).status == 403


def test_a_long_conversation_opens_at_its_end_and_holds_its_place(visit, mind, model):
    model.script(*(f"Answer {n}." for n in range(12)), Say("Late ", gate := Stall(), "news."))
    watch = mind.ask()
    for number in range(12):
        watch.say(f"Question {number}")
    page = visit(f"#/chat?id={watch.id}&last=40")
    expect(page.locator("#draft")).to_have_text("Late")
    expect(page.locator("#draft")).to_be_in_viewport()
    first = page.get_by_text(answers(page).first.inner_text().strip())
    page.get_by_role("link", name="Show earlier").click()
    expect(answers(page)).to_have_count(12)
    gate.release()
    expect(state(page)).to_have_text("done")
    expect(first).to_be_in_viewport()
    expect(answers(page).last).not_to_be_in_viewport()


def test_html_and_escapes_are_text_and_nothing_loads_from_elsewhere(visit, model, web, elsewhere):
    marked = f"![pixel]({elsewhere.url}) [run](javascript:alert(1)) [docs]({elsewhere.url})"
    writing = Call("write_file", device="laptop", path=HOSTILE, content=HOSTILE)
    model.script(Say(f"{HOSTILE} {marked}", writing), "Not written.")
    page = visit()
    say(page, HOSTILE)
    for place in ("#head h1", ".said", ".answer", ".call summary", ".approval", ".row"):
        expect(page.locator(f"main {place}").first).to_contain_text(AS_TEXT)
    expect(page.locator("main img, main b")).to_have_count(0)
    expect(answers(page).locator("a")).to_have_text(["Image: pixel", "docs"])
    expect(answers(page)).to_contain_text("[run](javascript:alert(1)) docs (127.0.0.1)")
    press(page, "Deny")
    expect(state(page)).to_have_text("done")
    for tab in ("Runs", "Audit"):
        page.get_by_role("link", name=tab).click()
        expect(page.locator(f"#{tab.lower()} .item").first).to_contain_text(AS_TEXT)
    loaded = page.evaluate("performance.getEntriesByType('resource').map(each => each.name)")
    assert all(url.startswith(web.url) for url in loaded) and not elsewhere.heard


def test_a_run_shows_its_log_as_it_comes_and_is_cancelled_in_a_flood(visit, laptop, study):
    line = "seq 100000; until [ -e more ]; do sleep 0.05; done; printf '<i>\\033[1m' >&2"
    line += "; until [ -e flood ]; do sleep 0.05; done; yes endless"
    laptop.cli("run", "study", "--detach", "--id", "a&b#c", "--shell", line, check=True)
    page = visit("#/runs")
    page.get_by_role("link", name="seq 100000").click()
    expect(page.locator("#log")).to_contain_text("99999\n100000")
    assert len(page.locator("#log").text_content()) < 200_000
    (study.shared / "more").touch()
    expect(page.locator("#log .stderr")).to_have_text("<i>")
    (study.shared / "flood").touch()
    expect(page.locator("#log")).to_contain_text("endless\nendless")
    press(page, "Cancel")
    press(page, "Yes, cancel")
    expect(page.locator("#run .badge")).to_contain_text("cancelled")


def test_devices_show_latency_and_a_failed_query_keeps_what_it_had(visit, laptop, study):
    with laptop.connect("model") as mesh:
        run = mesh.start("study", "run", {"command": "true waiting"})
        devices, approvals = visit("#/devices"), visit("#/approvals")
        expect(devices.locator(".mesh .link")).to_have_text(re.compile(r"[\d.]+ ms"))
        expect(approvals.locator(".approval")).to_contain_text("true waiting")
        study.proxy.cut()
        expect(devices.locator(".mesh .link")).to_have_text("offline")
        expect(approvals.locator("#unasked")).to_contain_text("Could not ask study")
        expect(approvals.locator(".approval")).to_contain_text("when study last answered")
        study.proxy.heal()
        press(approvals, "Deny")
        assert run.wait().state == "rejected"


def test_a_notifications_card_leads_to_its_conversation_also_afterwards(visit, mind, model, laptop):
    model.script(Say(Call("write_file", device="study", path="linked", content="x")), "Linked.")
    watch = mind.ask("Link <b>it", mode="strict")
    watch.question()
    (question,) = mind.request("questions")["questions"]
    page = visit(f"#/approvals?id={question['pending']['call']['id']}")
    expect(page.locator(".source a")).to_have_text("“Link <b>it”")
    expect(page.locator(".source a")).to_have_attribute("href", re.compile(watch.id))
    assert f"Conversation: {watch.id}  Link <b>it" in laptop.cli("approvals").stdout
    expect(page.locator(".approval ul")).not_to_contain_text("`")
    held = []
    page.route("**/do/*", lambda route: held.append(route))
    press(page, "Approve")
    expect(page.locator("#toast")).to_have_text("“Approve” is on its way…")
    assert page.evaluate("""() => {
        const [banner, toast] = ["connection", "toast"].map((id) => document.getElementById(id));
        banner.textContent = "Offline";
        const gap = toast.getBoundingClientRect().top - banner.getBoundingClientRect().bottom;
        banner.textContent = "";
        return gap > 0;
    }""")
    held[0].abort()
    expect(page.locator("#toast.problem")).to_contain_text("“Approve” got no answer")
    page.unroute("**/do/*")
    press(page, "Approve")
    expect(page.locator(".settled")).to_contain_text("Approved by laptop")
    expect(page.locator(".settled")).to_contain_text("succeeded")
    page.get_by_role("link", name="Open the conversation").click()
    expect(page.locator("#transcript")).to_contain_text("Linked.")
    mind.request("delete", conversation=watch.id)
    expect(page.locator("#gone a")).to_have_text("New conversation")
    expect(page.locator("#composer")).to_be_hidden()


def test_a_question_for_a_hand_that_is_offline_has_one_card(visit, mind, model, study):
    model.script(Say(Call("write_file", device="study", path="relayed", content="x")), "Fine.")
    watch, page = mind.ask(mode="strict"), visit("#/approvals")
    expect(page.locator(".approval")).to_contain_text("relayed")
    study.proxy.cut()
    expect(page.locator("#unasked")).to_contain_text("Could not ask study")
    assert page.locator(".approval").count() == 1
    press(page, "Deny")
    expect(page.locator(".approval")).to_have_count(0)
    assert watch.ended()


def test_what_a_mind_refuses_is_said_and_the_input_comes_back(visit, mind, model, laptop, study):
    page = visit("#/chat?mind=study")
    study.grant(laptop, face="observer")
    say(page, "Not an operator")
    expect(page.locator("#toast.problem")).to_contain_text("meshd grant laptop --face operator")
    expect(page.get_by_label("Message")).to_have_value("Not an operator")
    study.grant(laptop, face="operator")
    assert "Not an operator" not in study.cli("history").stdout
    page = visit()
    (laptop.state / "model.toml").unlink()
    say(page, "No model")
    expect(page.locator("#toast.problem")).to_contain_text("meshd model set")
    model.install(laptop.state)
    mind.configure('[[mind.deny]]\ntool = "list_dir"')
    model.script(Call("list_dir", device="study", path="."), Status(401, "Incorrect API key"))
    page.keyboard.press("Enter")
    expect(state(page)).to_have_text("failed")
    expect(page.locator(".call .badge")).to_have_text("rejected")
    expect(page.locator(".ending .problem")).to_contain_text("meshd model set")


def test_the_page_outlasts_its_daemon_and_its_server(stranger, new_device, model):
    device = new_device("solo")
    model.install(device.state)
    model.script("First.", Say("Half ", Stall()), "Third.")
    with closing(Web(device)) as web:
        page = web.enter(stranger)
        say(page, "One")
        expect(state(page)).to_have_text("done")
        say(page, "Two")
        expect(page.locator("#draft")).to_have_text("Half")
        device.kill()
        expect(page.locator("#connection")).to_contain_text("meshd up")
        expect(answers(page)).to_have_text(["First."])
        expect(page.locator("#conversations .row")).to_have_count(1)
        device.up()
        expect(state(page)).to_have_text("interrupted")
    expect(page.locator("#connection")).to_contain_text("does not answer")
    say(page, "Three")
    with closing(Web(device, listen=web.address)) as web:
        expect(page.get_by_text("This browser has no access")).to_be_visible()
        web.enter(stranger)
        expect(answers(page).last).to_have_text("Third.")
        expect(page.locator("#connection")).to_be_empty()
    assert len(inputs(device, "Three")) == 1


def test_a_link_survives_a_preview_works_once_and_is_revoked(stranger, web, laptop, mind, model):
    model.script(Call("write_file", device="laptop", path="watched", content="x"), "No.")
    watch, link = mind.ask("Watch this"), web.link("observer")
    page = stranger.new_page()
    page.goto(link)
    expect(page.get_by_role("button", name="Enter")).to_be_visible()
    assert page.url == web.url and not stranger.cookies()
    page.close()
    page = web.enter(stranger, link)
    page.get_by_role("link", name="Watch this").click()
    expect(page.locator(".approval")).to_be_visible()
    expect(page.locator("main").locator("[data-do], textarea")).to_have_count(0)
    watch.answer(allow=False)
    assert page.evaluate("document.cookie") == ""
    again = stranger.new_page()
    again.goto(link)
    press(again, "Enter")
    expect(again.locator("#toast")).to_contain_text("this browser is in already")
    expect(again.locator("#head h1")).to_have_text("Watch this")
    (id,) = (each["id"] for each in laptop.json("web", "list") if each["rights"] == "observer")
    laptop.cli("web", "revoke", id, check=True)
    expect(page.get_by_text("This browser has no access")).to_be_visible()
    expect(page.locator("main")).to_be_empty()
    again.goto(link)
    press(again, "Enter")
    expect(again.get_by_text("This link has been used")).to_be_visible()


def test_another_server_on_this_machine_gets_nothing_to_enter_with(visit, web, elsewhere):
    page = visit()
    page.goto(elsewhere.url)
    assert page.evaluate("localStorage.length") == 0
    with web.request("/stream", {"page": "chat"}, cookie=elsewhere.heard[0]["cookie"]) as response:
        assert response.status == 401


@pytest.fixture
def elsewhere():
    """Another web server on loopback, which notes the headers that it is sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.heard.append(self.headers)
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\nHello")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.url = [], f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def test_the_model_can_be_changed_and_its_cost_is_shown(visit, laptop, model):
    model.add(laptop.state, "large", price=Price(3, 15))
    model.script(Say("First.", usage=(10_000, 1_000)), "Second.", "Third.")
    page = visit()
    for text, pick in (("First.", "large"), ("Second.", ""), ("Third.", "scripted")):
        page.get_by_label("Model").select_option(pick)
        page.get_by_label("Message").fill("Go on.")
        page.get_by_label("Message").press("Enter")
        expect(page.locator("#transcript")).to_contain_text(text)
    expect(page.locator(".ending").first).to_have_text("11,000 tokens, $0.0450")
    expect(page.locator("#models option:checked")).to_have_text("scripted")
    assert [each.body["model"] for each in model.requests] == ["large", "large", "scripted"]


def test_the_task_list_is_shown_and_a_question_is_answered_or_withdrawn(visit, model, laptop):
    model.install(laptop.state, window=200_000)
    which = Call("ask_user", question=f"Which? {HOSTILE}", options=["SQLite", HOSTILE])
    model.script(Call("set_tasks", done=["Read"], to_do=[HOSTILE, "Test"]), which, which, which)
    page = visit()
    page.set_viewport_size(PHONE)
    say(page, "Work")
    expect(page.locator(".inquiry p")).to_have_text(f"Which? {AS_TEXT}")
    page.locator("#task-list summary").click()
    expect(page.locator("#task-list li")).to_have_text(["✓ Read", f"▸ {AS_TEXT}", "· Test"])
    expect(state(page)).to_have_text("waiting for an answer")
    expect(page.locator(".ending")).to_have_count(1)
    press(page, "SQLite")
    expect(page.locator(".ending")).to_have_count(2)
    say(page, "Neither")
    expect(page.locator(".ending")).to_have_count(3)
    page.locator("#withdraw").click()
    expect(page.locator("#options")).to_have_count(0)
    assert model.requests[-1].said[-2:] == ["SQLite", "Neither"]
    model.install(laptop.state)
