"""An ASGI app on a loopback port, and a visitor who reads its pages and presses their buttons."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from html.parser import HTMLParser
from typing import Any

import httpx

from backwave.dashboard import standalone


class Server:
    """Serves whatever `app` is at the time, so that many tests can share one port."""

    app: Any = None
    url = ""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await self.app(scope, receive, send)


@contextmanager
def serving() -> Iterator[Server]:
    running = standalone.server(server := Server())
    with standalone.listen("127.0.0.1", 0) as listener:
        server.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=running.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield server
        finally:
            running.should_exit = True
            thread.join()


class Page(HTMLParser):
    """`links` and `buttons` map what each says to its address, the first of a label winning.

    `fields` has, for each button, what a browser would send with it.
    """

    def __init__(self, response: httpx.Response) -> None:
        super().__init__()
        self.response, self.status, self.html = response, response.status_code, response.text
        self.elements: list[tuple[str, dict[str, Any]]] = []
        self.links: dict[str, str] = {}
        self.buttons: dict[str, str] = {}
        self.fields: dict[str, dict[str, str]] = {}
        self._form: dict[str, str] = {}
        self._words: list[str] = []
        self._began = 0
        self._last: dict[str, dict[str, Any]] = {"form": {}}
        self.feed(self.html)
        self.close()
        self.text = " ".join(self._words)

    def handle_starttag(self, tag: str, attributes: list[tuple[str, Any]]) -> None:
        self.elements.append((tag, dict(attributes)))
        self._last[tag] = given = dict(attributes)
        if tag == "form":
            self._form = {}
        elif tag == "input" and (given.get("type") != "checkbox" or "checked" in given):
            self._form[given["name"]] = given.get("value", "on" if "checked" in given else "")
        if tag in ("a", "button"):
            self._began = len(self._words)

    def handle_data(self, data: str) -> None:
        self._words += data.split()

    def handle_endtag(self, tag: str) -> None:
        said = " ".join(self._words[self._began :])
        if tag == "a":
            self.links.setdefault(said, self._last["a"]["href"])
        elif tag == "button" and self._last["form"].get("method") == "post":
            label = self._last["button"].get("aria-label", said)
            self.buttons.setdefault(label, self._last["form"]["action"])
            self.fields.setdefault(label, self._form)


class Visitor:
    """Keeps cookies, follows redirects and names its origin, as a browser does."""

    def __init__(self, url: str, **options: Any) -> None:
        self.url = url
        self.client = httpx.Client(
            base_url=url,
            follow_redirects=True,
            timeout=60,
            trust_env=False,
            verify=False,
            **options,
        )

    def open(self, path: str, status: int = 200, **options: Any) -> Page:
        return self._expect(status, self.client.get(path, **options))

    def post(self, path: str, status: int = 200, **fields: object) -> Page:
        return self._expect(
            status, self.client.post(path, data=fields, headers={"Origin": self.url})
        )

    def press(self, page: Page, button: str, status: int = 200, **typed: object) -> Page:
        return self.post(page.buttons[button], status, **page.fields[button] | typed)

    def _expect(self, status: int, response: httpx.Response) -> Page:
        page = Page(response)
        assert page.status == status, (response.url, page.status, page.text)
        return page
