"""The Runs and Audit pages, and the log view."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.browsers import Web, chromium, new_context
from tests.devices import pair

pytestmark = pytest.mark.needs("chromium-headless-shell", "bwrap")
expect.set_options(timeout=45_000)


@pytest.fixture(scope="module")
def web(laptop, study):
    laptop.grant(study, access="admin", share=[str(laptop.shared)])
    with closing(Web(laptop)) as web:
        yield web


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def page(browser, web):
    with closing(new_context(browser, base_url=web.url)) as context:
        context.set_default_timeout(45_000)
        page, faults = web.enter(context), []
        page.on("pageerror", lambda error: faults.append(error))
        yield page
        assert faults == []


def test_a_log_is_in_order_holds_still_and_downloads_whole(page, web, laptop, study):
    steps = [
        r"seq 50000; printf '\033[31mred\033[0m\n1%%\r100%%\n'",
        "echo warning >&2",
        "echo after",
        "seq -f 'more %g' 3000",
    ]
    line = "; read go; ".join(steps) + f" # {'long ' * 60}end of it"
    with laptop.connect() as mesh:
        run = mesh.start("study", "run", {"command": line}, feeds=True)

        def read_until(end):
            next(each for each in run if getattr(each, "data", b"").endswith(end))

        for end in (b"100%\n", b"warning\n"):
            read_until(end)
            run.write(b"\n")
        read_until(b"after\n")
        page.goto(f"/#/runs?peer=study&id={run.id}")
        log = page.get_by_label("Output")
        expect(log).to_have_text(re.compile(r"\n50000\nred\n100%\nwarning\nafter$"))
        expect(log.locator(".ink1")).to_have_text("red")
        expect(page.locator("#log")).to_contain_text("Earlier output is left out")
        log.press("PageUp")
        expect(page.get_by_role("button", name="End")).to_be_visible()
        held = log.text_content()
        run.write(b"\n")
        run.wait()
    with page.expect_download() as saved:
        page.get_by_role("link", name="Download all").click()
    whole = saved.value.path().read_bytes()
    assert whole.startswith(b"1\n2\n") and whole.endswith(b"more 3000\n")
    assert b"\x1b[31mred\x1b[0m\n1%\r100%\nwarning\nafter\nmore 1\n" in whole
    with web.request(saved.value.url.removeprefix(web.url[:-1])) as without_cookie:
        assert without_cookie.status == 403
    expect(page.locator("#run .badge")).to_have_text("succeeded")
    assert log.text_content() == held
    page.get_by_role("button", name="End").click()
    expect(log).to_have_text(re.compile("more 3000$"))
    page.get_by_text(re.compile("Show .* more characters")).click()
    expect(page.get_by_text("end of it")).to_be_visible()


def test_the_audit_is_searched_in_both_directions_and_keeps_its_place(page, laptop, study):
    with laptop.connect() as mesh:
        for number in range(55):
            mesh.call("study", "list_dir", path=f"sought-{number}")
    with study.connect() as mesh:
        mesh.call("laptop", "list_dir", path="sought-here")
    page.goto("/#/audit")
    rows, search = page.locator("#audit .item"), page.get_by_label("Search", exact=True)
    expect(search).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("SOUGHT")
    expect(page).to_have_url(re.compile("search=SOUGHT"))
    expect(rows.first).to_contain_text("study → laptop")
    expect(rows.nth(1)).to_contain_text("laptop → study")
    page.get_by_role("link", name="Show more").click()
    expect(rows).to_have_count(56)
    expect(rows.nth(49)).to_be_in_viewport()
    rows.last.click()
    expect(page.locator("#entry pre")).to_contain_text('"path": "sought-0"')
    page.get_by_role("link", name="← Audit trail").click()
    expect(rows.nth(55)).to_be_in_viewport()
    page.get_by_label("Caller").select_option("study")
    expect(rows).to_have_count(1)
    page.get_by_role("link", name="Audit", exact=True).click()
    expect(rows).to_have_count(50)
    expect(search).to_have_value("")
    expect(page.get_by_label("Caller")).to_have_value("")
    page.go_back()
    expect(rows).to_have_count(1)
    expect(search).to_have_value("SOUGHT")


def test_only_an_operator_cancels_a_run_of_a_peer_or_reads_other_hands(
    page, browser, web, laptop, study
):
    with laptop.connect() as mesh:
        mesh.start("study", "run", {"command": f"true {'x' * 300} private"}, id="far").wait()
    study.cli("run", "laptop", "--detach", "--id", "theirs", "--", "sleep", "600", check=True)
    with closing(browser.new_context(base_url=web.url)) as context:
        observer = web.enter(context, web.link("observer"))
        observer.goto("/#/runs")
        expect(observer.locator(".item").first).to_contain_text("here, for study")
        expect(observer.get_by_role("button", name="Cancel")).to_have_count(0)
        observer.goto("/#/audit")
        expect(observer.locator("#audit")).to_contain_text("study → laptop")
        expect(observer.locator("#audit")).not_to_contain_text("→ study")
        observer.goto("/#/audit?hand=study&entry=1")
        expect(observer.locator("#entry-problem")).to_contain_text("An observer sees only")
        observer.goto("/#/runs?peer=study&id=far")
        expect(observer.locator("#log")).to_contain_text("No output")
        expect(observer.locator("#run-subject")).to_contain_text("only its start")
    page.goto("/#/runs")
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Yes, cancel").click()
    expect(page.locator(".item").first).to_contain_text("cancelled")
    assert "owner of laptop" in study.cli("wait", "theirs").stderr


def test_the_trail_keeps_who_approved_and_the_name_of_an_unpaired_peer(page, laptop, new_device):
    pi = new_device("pi")
    pair(pi, laptop, "work")
    pi.grant(laptop, access="read")
    with laptop.connect() as mesh:
        mesh.call("pi", "info")
    with pi.connect("model") as mesh:
        run = mesh.start("laptop", "write_file", {"path": "from-pi", "content": "x"})
        page.goto("/#/approvals")
        page.get_by_role("button", name="Approve", exact=True).click()
        assert run.wait().state == "succeeded"
    laptop.request("unpair", {"peer": "pi"})
    laptop.cli("down", check=True)
    laptop.up()
    (entry,) = laptop.json("audit", "--peer", "PI", "--search", "from-pi", check=True)
    (browser,) = (each for each in laptop.json("web", "list") if each["rights"] == "operator")
    assert entry["peer"] == "pi (unpaired)"
    assert entry["approved_by"] == f"laptop (person, browser {browser['id']}, Chrome on Linux)"
    page.goto("/#/audit?search=from-pi")
    page.get_by_role("link", name="pi (unpaired) (model) → laptop").click()
    page.get_by_role("link", name="pi (unpaired)").click()
    expect(page.get_by_label("Caller")).to_have_value("pi (unpaired)")
    expect(page.locator("#audit .item").first).to_contain_text("from-pi")
    page.goto("/#/runs")
    page.get_by_role("link", name="on pi (unpaired)").click()
    expect(page.locator("#log")).to_have_text("Its output is on pi (unpaired).")
