"""Timing what Chromium puts on the screen."""

import time
from contextlib import closing

# Resolves, with the clock time, once the frame that first holds `text` has been painted.
PAINTED = """([selector, text]) => { window.painted = new Promise((done) => {
    const look = () => {
        if (!document.querySelector(selector)?.textContent.includes(text)) return;
        observer.disconnect();
        requestAnimationFrame(() => {
            const channel = new MessageChannel();
            channel.port1.onmessage = () => done(Date.now() / 1000);
            channel.port2.postMessage(0);
        });
    };
    const observer = new MutationObserver(look);
    observer.observe(document, { subtree: true, childList: true, characterData: true });
}) }"""


def opening(context, url, selector, text=""):
    """From the navigation of a new tab, until `selector` is painted with `text` in it."""
    with closing(context.new_page()) as page:
        page.add_init_script(f"({PAINTED})({[selector, text]})")
        began = time.time()
        page.goto(url, wait_until="commit")
        return page.evaluate("painted") - began
