"""`meshd web` as a real process, and Debian's Chromium to look at it."""

import http.client
import json
import shutil
import signal
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright


@contextmanager
def chromium(*flags, program="chromium-headless-shell"):
    """The shell is Chromium with no window around the page, and so costs much less time."""
    # It can look up no name, so nothing that it does leaves loopback.
    confined = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        launch = playwright.chromium.launch
        with closing(
            launch(executable_path=shutil.which(program), args=[confined, *flags])
        ) as browser:
            yield browser


def new_context(browser, **options):
    """In its pages, `page.route` holds for the very next request.

    The first route makes Chromium begin to intercept, which reaches an open page only some time
    after `route` has returned. So one that matches nothing is there from the start.
    """
    context = browser.new_context(**options)
    context.route("**/no-such-path", lambda route: route.abort())
    return context


class Web:
    def __init__(self, device, *flags, listen="127.0.0.1:0"):
        self.device = device
        self.process = device.spawn("web", "--json", "--listen", listen, *flags)
        self.printed = json.loads(self.process.stdout.readline())
        self.port = urlsplit(self.printed["url"]).port
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}/"

    def close(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGINT)
            logged = b"".join(self.process.communicate(timeout=30)).decode()
            assert not logged.strip(), logged

    def link(self, rights="operator"):
        return self.device.json("web", "link", "--rights", rights, check=True)["link"]

    def enter(self, context, link=None):
        page = context.new_page()
        page.goto(link or self.link())
        page.get_by_role("button", name="Enter").click()
        page.locator("#head h1").wait_for()
        return page

    def request(self, path, body=None, **headers):
        """As the page sends it, with a GET if there is no body. A header of None is left out."""
        headers = {"origin": self.url.rstrip("/"), "connection": "close", **headers}
        sent = {name.replace("_", "-"): value for name, value in headers.items() if value}
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection = http.client.HTTPConnection(self.address, timeout=45)
        connection.request("GET" if body is None else "POST", path, data, sent)
        return connection.getresponse()

    def headers(self, link=None):
        """Enter without a browser, and give what then proves who asks."""
        with self.request("/enter", {"link": (link or self.link()).partition("=")[2]}) as response:
            cookie = response.headers["set-cookie"].partition(";")[0]
            return {"cookie": cookie, "meshd_key": json.load(response)["key"]}
