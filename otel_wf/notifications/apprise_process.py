"""A program that sends one message. It reads JSON on stdin, and prints what went wrong.

Apprise and urllib3 log URLs, which are secrets, and a receiver may hang. So none of it runs in a leader.
"""

import json
import logging
import signal
import sys
from typing import Any

_GIVE_UP_S = 60


def problems(urls: str, title: str = "", body: str = "", kind: str = "info") -> list[str]:
    """Send to each URL and list what went wrong. Without a body, the URLs are only checked."""
    import apprise
    from apprise.utils.parse import parse_urls

    apprise.NotifyBase.overflow_mode = apprise.OverflowMode.SPLIT  # A URL's own overflow= still wins.
    found = []
    for number, url in enumerate(parse_urls(urls) or [""], 1):
        receiver: Any = apprise.Apprise()
        if not receiver.add(url):
            found.append(f"URL {number} is not one that Apprise knows")
        elif body and not receiver.notify(body, title, kind, body_format=apprise.NotifyFormat.TEXT):
            found.append(f"URL {number} ({receiver[0].service_name}) did not take the message")
    return found


if __name__ == "__main__":
    logging.disable()
    signal.alarm(_GIVE_UP_S)
    print("; ".join(problems(**json.load(sys.stdin))) or "ok")
