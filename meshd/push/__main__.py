"""Sending one message, which stdin has as JSON with its address. stdout says why that failed.

Apprise's own words can quote the address, so of those only the kind of failure is passed on.
"""

import json
import re
import sys
from urllib.parse import quote

import apprise


def send(address: str, title: str, body: str, link: str) -> str:
    """Returns "" once the service has the message, or else the cause."""
    if link and re.match("ntfys?://", address, re.IGNORECASE):  # A tap then opens the link.
        address += f"{'&' if '?' in address else '?'}click={quote(link, safe='')}"
    # Without images, which a phone would fetch from Apprise's site.
    asset = apprise.AppriseAsset(app_id="meshd", image_url_mask="", image_url_logo="")
    services = apprise.Apprise(asset=asset)
    if not services.add(address):
        return "Apprise does not take that address. It looks like ntfys://ntfy.sh/TOPIC."
    result = services.notify(body, title, body_format=apprise.NotifyFormat.TEXT)
    if result:
        return ""
    said = " ".join(map(str, result.logs()))
    if status := re.search(r"error=(\d{3})\b", said):
        return f"The service answered with the status {status[1]}."
    if "connection error" in said.lower():
        return "No connection to the service could be made. Check that it runs, and its address."
    return "The service could not be reached, or refused the message."


if __name__ == "__main__":
    print(cause := send(**json.load(sys.stdin)))
    sys.exit(bool(cause))
