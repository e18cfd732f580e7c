"""Two teams on one dashboard, in a real browser."""

import re
import time

import pytest
import urllib3

from support.browser import browser
from support.in_process import checkrein
from support.otlp import send
from support.projects import create_project, on_host
from support.server import Server, eventually
from support.spans import task


@pytest.mark.slow
def test_a_key_opens_only_its_own_project_until_that_is_deleted(project):
    with Server(project / "host", keys=True, dashboard=True) as host, browser() as tab:
        shop, page = create_project(host, "shop"), tab.page
        for team, agent in ((host, "our-agent"), (shop, "their-agent")):
            send(team, task(1, agent=agent, start=time.time_ns()))
        link = f"{host.dashboard_url()}?page=sql&query=SELECT agent FROM traces"

        def sign_in_and_download(team):
            """Return the CSV's text and address, and the session's cookie."""
            tab.open(link)
            page.get_by_role("textbox", name="API key").fill(team.keys["read"])
            page.get_by_role("button", name="Sign in").click()
            tab.sees("1 row")
            with page.expect_download() as download:
                page.get_by_role("button", name="Download CSV").click()
            cookie = "; ".join(f"{each['name']}={each['value']}" for each in page.context.cookies())
            return download.value.path().read_text(encoding="utf-8-sig"), cookie

        our_csv, our_cookie = sign_in_and_download(host)
        page.goto("about:blank")
        page.context.clear_cookies()
        their_csv, their_cookie = sign_in_and_download(shop)
        assert [re.findall(r"\w+-agent", text) for text in (our_csv, their_csv)] == [["our-agent"], ["their-agent"]]

        def statuses_of_a_download():
            with page.expect_download() as download:
                page.get_by_role("button", name="Download CSV").click()
            with urllib3.PoolManager(retries=False) as pool:
                url = download.value.url
                found = [pool.request("GET", url, headers={"Cookie": c}).status for c in (their_cookie, our_cookie)]
            return 404 not in found and found  # Streamlit deletes the file after a few seconds

        assert eventually(statuses_of_a_download) == [200, 403]
        tab.sees("shop", within=".cr .visitor")
        assert "project=shop" in page.url

        with on_host(host):
            checkrein("projects", "delete", "shop", "--yes")
        page.get_by_role("textbox", name="API key").wait_for()
        page.get_by_text("their-agent").wait_for(state="hidden")
