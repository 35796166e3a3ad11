import socket
import threading
from dataclasses import replace

import pytest
import uvicorn

from finetide.inference.serving import app, batcher
from finetide.inference.serving.follower import Follower
from finetide.registry.versions import Registry
from support.servers import browser_page, until
from support.trainings import ridge_folder


@pytest.mark.slow
def test_the_page_waits_explains_and_says_what_to_do(tmp_path, monkeypatch):
    from playwright.sync_api import expect

    follower = Follower(Registry(), str(ridge_folder(tmp_path)))
    go = threading.Event()
    model = follower.served.classifier
    model.spec = replace(model.spec, join=["subject", "body"])
    outputs = model.outputs
    model.outputs = lambda *rows: (go.wait(60), outputs(*rows))[1]
    config = uvicorn.Config(app.create_app(follower, "secret", None), log_config=None)
    server = uvicorn.Server(config)
    listener = socket.create_server(("127.0.0.1", 0))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()

    def ask(text, words):
        page.get_by_label("body").evaluate("(box, text) => box.value = text", text)
        page.click("button")
        expect(page.locator("#status")).to_contain_text(words, timeout=60_000)

    try:
        until(lambda: server.started)
        with browser_page() as page:
            page.clock.install()
            page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}")
            ask("lunch", "needs its token")
            page.fill("[name=token]", "wrong")
            ask("lunch", "That token is wrong")
            page.fill("[name=token]", "secret")
            ask("lunch", "Waiting")
            page.clock.fast_forward(31_000)
            expect(page.locator("#status")).to_contain_text("No answer came in 30 seconds")

            ask("lunch garden", "Waiting")
            ask("ba <img src=x> Cash prize", "Waiting")
            go.set()
            expect(page.locator("#answer")).to_have_text("spam", timeout=60_000)
            expect(page.locator("#marked")).to_have_text("ba <img src=x> Cash prize")
            assert {"Cash", "prize"} <= set(page.locator("mark").all_text_contents())
            page.get_by_label("subject").press("Space")
            expect(page.locator("#result")).to_be_hidden()

            ask(" ", "no text to judge")
            monkeypatch.setattr(batcher, "QUEUE_ROWS", 0)
            ask("cash", "too busy")
            page.add_style_tag(content="textarea { display: none }")  # laying it out is slow
            ask("a" * app.MAX_BYTES, "too long for the server")
            page.get_by_role("link", name="API").click()  # this browser reaches only loopback
            expect(page.get_by_role("heading", name="POST /predict")).to_be_visible()
    finally:
        go.set()
        server.should_exit = True
        thread.join()
