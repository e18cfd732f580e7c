"""Chromium, for looking at the dashboard as a user does."""

from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from support.outside import program

PATIENCE_MS = 120_000
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
]


class Browser:
    """One browser tab. `hosts` records every host that its pages requested. Requests beyond loopback are blocked."""

    def __init__(self, page):
        self.page, self.hosts = page, set()
        page.set_default_timeout(PATIENCE_MS)
        page.on("request", self._note)
        page.on("websocket", self._note)
        page.route(lambda url: urlsplit(url).hostname != "127.0.0.1", lambda route: route.abort())

    def open(self, url):
        self.page.goto(url)
        self.settle()

    def settle(self):
        """Wait until the page has finished drawing."""
        self.page.wait_for_selector(".cr h1, .cr .problem")
        self.page.wait_for_selector('[data-testid="stApp"][data-test-script-state="notRunning"]')
        expect(self.page.locator('[data-testid="stSkeleton"]')).to_have_count(0, timeout=PATIENCE_MS)

    def sees(self, text, within=".cr h1"):
        expect(self.page.locator(within).first).to_contain_text(text, timeout=PATIENCE_MS)
        self.settle()

    def _note(self, request):
        if not request.url.startswith(("data:", "blob:")):
            self.hosts.add(urlsplit(request.url).hostname)


@contextmanager
def browser(height=900, width=1280, **context):
    """Open a tab. `context` is passed to Playwright's `new_context`, as in `color_scheme` or `timezone_id`."""
    chromium = program("chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=_QUIET) as running:
        yield Browser(running.new_context(viewport={"width": width, "height": height}, **context).new_page())
