"""Looking at a page in Chromium, on a phone and on a desktop."""

import os
import socket
import threading
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from support.servers import until

WIDTHS = (390, 1280)
LONG_NAME = "customer_support_tickets_of_the_northern_region_since_the_merger"

# What sticks out at a side of the window, and what is squeezed to a few letters a line.
_MISFITS = """() => [...document.querySelectorAll("body *")].filter((element) => {
  const box = element.getBoundingClientRect();
  if (!element.checkVisibility() || !box.width) return false;
  const isSqueezed = element.innerText?.trim().length > 8 && box.width < 40 && box.height > 60;
  return box.left < -1 || box.right > innerWidth + 1 || isSqueezed;
}).map((element) => element.outerHTML.slice(0, 100))"""


@contextmanager
def served(app):
    """The address of an app that answers in this process."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            until(lambda: server.started)
            yield address
        finally:
            server.should_exit = True
            thread.join()


def check_fits(page, name):
    """At each width. Pictures are left in the folder PAGE_PICTURES, if that is set."""
    for width in WIDTHS:
        page.set_viewport_size({"width": width, "height": 900})
        folder = os.environ.get("PAGE_PICTURES")
        if folder:
            page.screenshot(path=Path(folder) / f"{name}-{width}.png", full_page=True, timeout=0)
        misfits = page.evaluate(_MISFITS)
        assert not misfits, (name, width, misfits)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, (name, width)
