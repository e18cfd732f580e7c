"""A person in Chromium, nginx with TLS, the dashboard under a path, and a real OpenID provider."""

from urllib.parse import urlsplit

import pytest
import urllib3
from playwright.sync_api import expect

from checkrein import tracing
from checkrein.core.audit import AuditLog
from checkrein.core.backend import use
from support.browser import PATIENCE_MS, browser
from support.projects import create_project
from support.server import Server
from support.shop import shop
from support.sign_in import listening_socket, make_pki, nginx, openid_provider

pytestmark = [pytest.mark.slow, pytest.mark.one_engine]


def test_a_person_signs_in_decides_and_signs_out_through_a_proxy(project, monkeypatch):
    pki, listener = make_pki(project / "pki"), listening_socket()
    origin = f"https://127.0.0.1:{listener.getsockname()[1]}"
    url = f"{origin}/checkrein/"
    with (
        listener,
        Server(project / "host", f"--dashboard-url={url}", keys=True, dashboard=True) as server,
        openid_provider(project / "provider", pki, url) as provider,
        nginx(
            project / "nginx",
            listener,
            pki,
            server_port=server.port,
            dashboard_port=urlsplit(server.dashboard_url()).port,
        ),
        browser(ignore_https_errors=True) as tab,
        urllib3.PoolManager(ca_certs=str(pki.ca), retries=False) as outsider,
    ):
        server.connect(monkeypatch)
        monkeypatch.setenv("CHECKREIN_URL", f"{origin}/checkrein-api")
        monkeypatch.setenv("CHECKREIN_CA_FILE", str(pki.ca))
        shop().run("Refund order 7")
        assert tracing.flush()
        create_project(server, "other")
        provider.set_accounts(ann={"groups": ["support"]})
        provider.configure(server)
        page, failed = tab.page, []
        page.on("response", lambda response: response.status >= 400 and failed.append(response.url))

        tab.open(f"{url}?page=review")
        page.get_by_role("link", name="Sign in with your account").click()
        page.get_by_label("Account").fill("ann")
        page.get_by_role("button", name="Continue").click()
        tab.sees("ann@example.com has no role here", within=".cr .problem")
        assert "refund" not in page.content()

        provider.configure(server, "[sign_in.roles.support]\ngroups = ['support']\nscopes = ['approve']")
        page.get_by_role("button", name="Approve", exact=True).click()
        tab.sees("Approved refund", within=".cr .notice.done")
        tab.sees("Signed in as ann@example.com", within=".cr .visitor")
        assert [each.actor for each in use(AuditLog).events() if each.kind == "approval.approved"] == [
            "ann@example.com"
        ]

        page.get_by_role("link", name="Cost", exact=True).click()
        page.wait_for_selector(".js-plotly-plot")
        tab.settle()
        with page.expect_download() as download:
            page.get_by_role("button", name="Download CSV").click()
        assert download.value.url.startswith(url) and "gpt-4o-mini" in download.value.path().read_text()
        assert page.url.startswith(f"{url}?")
        links = page.eval_on_selector_all(".cr a", "links => links.map(link => link.href)")
        assert links and all(link.startswith(url) for link in links)

        (cookie,) = (each for each in page.context.cookies() if each["name"].startswith("checkrein_session"))
        assert (cookie["httpOnly"], cookie["secure"], cookie["path"]) == (True, True, "/checkrein")
        copied = {"Cookie": f"{cookie['name']}={cookie['value']}"}
        assert outsider.request("GET", download.value.url, headers=copied).status == 200
        kept_path = download.value.url.replace(f"{origin}/", server.dashboard_url())  # as from a proxy that keeps it
        assert outsider.request("GET", kept_path, headers=copied).status == 200

        provider.configure(server, "[sign_in.roles.support]\ngroups = ['support']\nproject = 'other'")
        assert outsider.request("GET", download.value.url, headers=copied).status in (403, 404)  # 404 once redrawn
        tab.sees("other", within=".cr .visitor .projects b")
        provider.configure(server, "[sign_in.roles.support]\ngroups = ['support']")
        tab.sees("has no role in the project other", within=".cr .problem")
        page.locator(".cr .visitor .projects").get_by_role("link", name="default").click()
        tab.settle()
        expect(page.locator(".cr .visitor .projects")).to_have_count(0, timeout=PATIENCE_MS)
        tab.settle()

        page.get_by_role("button", name="Sign out").click()
        tab.sees("Sign in")
        assert outsider.request("GET", f"{url}_stcore/metrics", headers=copied).status == 403
        page.get_by_role("link", name="Sign in with your account").click()
        page.get_by_label("Account").wait_for()  # although the provider still has ann's session

        tab.open(f"{origin}/checkrein?page=sql&query=SELECT agent FROM traces")
        page.get_by_role("textbox", name="API key").fill(server.keys["read"])
        page.get_by_role("button", name="Sign in").click()
        tab.sees("1 row")
        page.reload()
        tab.sees("Signed in as the key read", within=".cr .visitor")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download CSV").click()
        assert "shop" in download.value.path().read_text()
        assert "checkrein_session" not in page.evaluate("document.cookie")
        page.get_by_role("button", name="Sign out").click()
        tab.sees("Sign in")
        # A download button asks for its file when it appears, which may be just as the role changes.
        assert [address for address in failed if not address.startswith((provider.issuer, f"{url}media/"))] == []
        assert tab.hosts == {"127.0.0.1"}
