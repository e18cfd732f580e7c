"""The sign-in's HTTP exchange with a real provider, on a dashboard that serves TLS itself."""

from html import unescape
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
import requests

from support.server import Server, eventually
from support.sign_in import make_pki, openid_provider

pytestmark = [pytest.mark.slow, pytest.mark.one_engine]

EVERYONE = "[sign_in.roles.all]\naddresses = ['*@example.com']"
STAFF = "recheck_seconds = 0.001\n[sign_in.roles.staff]\ngroups = ['staff']"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("openid")
    pki = make_pki(folder / "pki")
    with (
        Server(folder / "host", *pki.flags, keys=True, dashboard=True) as server,
        openid_provider(folder / "provider", pki, server.dashboard_url()) as provider,
    ):
        yield SimpleNamespace(server=server, provider=provider, url=server.dashboard_url(), pki=pki)


class Visitor:
    """A client that keeps cookies and follows redirects."""

    def __init__(self, site):
        self.site, self.http = site, requests.Session()
        self.http.trust_env, self.http.verify = False, str(site.pki.ca)
        self.http.headers["Connection"] = "close"

    def answer_of_provider(self, account):
        """Sign in at the provider, and return the URL to which it sends the browser back."""
        url = f"{self.http.get(f'{self.site.url}sign-in?page=cost').url}?account={account}"
        while not url.startswith(self.site.url):
            url = self.http.get(url, allow_redirects=False).next.url
        return url

    def sign_in(self, account="ann"):
        return self.http.get(self.answer_of_provider(account))

    @property
    def may_read(self):
        return self.http.get(f"{self.site.url}_stcore/metrics").status_code == 200


def visitor(site, settings=EVERYONE, **claims):
    site.provider.configure(site.server, settings)
    site.provider.set_accounts(ann=claims)
    return Visitor(site)


def test_a_sign_in_uses_pkce_and_returns_to_its_view(site):
    ann = visitor(site, email="Ann@EXAMPLE.com")
    sent = parse_qs(urlsplit(ann.http.get(f"{site.url}sign-in").history[0].headers["Location"]).query)
    assert sent["code_challenge_method"] == ["S256"] and sent["scope"] == ["openid email profile"]
    assert not ann.may_read
    assert ann.sign_in().url == f"{site.url}?page=cost"
    assert ann.may_read


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"wrong": {"iss": "https://localhost"}}, "'iss'"),
        ({"wrong": {"aud": "another-client"}}, "'aud'"),
        ({"wrong": {"nonce": "another"}}, "'nonce'"),
        ({"wrong": {"exp": 1}}, "expired"),
        ({"wrong": {"sub": "bob"}}, "sub does not match"),
        ({"wrong": "signature"}, "bad_signature"),
        ({"email_verified": False, "xms_edov": True}, "no verified email"),
        ({"email_verified": "false"}, "no verified email"),
        ({"email_verified": None}, "no verified email"),
        ({"email": None}, "no verified email"),
    ],
)
def test_a_wrong_token_or_an_unverified_address_signs_nobody_in(site, claims, cause):
    ann = visitor(site, **claims)
    refusal = ann.sign_in()
    assert refusal.status_code == 403 and cause in unescape(refusal.text)
    assert not ann.may_read


def test_entra_ids_claim_verifies_an_address(site):
    ann = visitor(site, email_verified=None, xms_edov=True)
    assert ann.sign_in().ok and ann.may_read


def test_an_answer_counts_once_and_only_in_the_browser_that_asked(site):
    ann, other = visitor(site), Visitor(site)
    assert "another browser" in other.http.get(ann.answer_of_provider("ann")).text
    assert not other.may_read
    ann = Visitor(site)
    answer = ann.answer_of_provider("ann")
    assert ann.http.get(answer).ok
    assert ann.http.get(answer).status_code == 403


def test_the_providers_refusal_is_shown_as_text(site):
    assert "There is no account &lt;b&gt;." in visitor(site).sign_in("<b>").text


def test_a_session_follows_the_providers_groups_and_ends_with_the_account(site):
    ann = visitor(site, STAFF, groups=["guests"])
    assert ann.sign_in().ok and not ann.may_read
    for groups, may_read in ((["staff"], True), (None, False), ("staff", True)):
        site.provider.set_accounts(ann={"groups": groups})
        eventually(lambda may_read=may_read: ann.may_read == may_read)
    site.provider.configure(site.server, f"{STAFF}\n".replace("recheck", "client_id = 1\nrecheck"))
    assert not ann.may_read  # the settings cannot be read
    site.provider.configure(site.server, STAFF)
    assert ann.may_read
    site.provider.set_accounts()
    eventually(lambda: not ann.may_read)
    site.provider.set_accounts(ann={"groups": ["staff"]})
    assert not ann.may_read


def test_groups_may_be_in_a_nested_claim(site):
    ann = visitor(site, f"groups_claim = 'realm.roles'\n{STAFF}", realm={"roles": ["staff"]})
    assert ann.sign_in().ok and ann.may_read


def test_a_session_expires(site):
    ann = visitor(site, f"session_hours = 1e-12\n{EVERYONE}")
    assert ann.sign_in().ok and not ann.may_read


def test_a_provider_that_cannot_be_asked_stops_new_sign_ins_only(site):
    ann = visitor(site, STAFF, groups=["staff"])
    assert ann.sign_in().ok
    settings = site.server.folder / "checkrein.toml"
    settings.write_text(settings.read_text().replace("ca_file", "# ca_file"))
    refusal = Visitor(site).http.get(f"{site.url}sign-in")
    assert refusal.status_code == 503 and "sign_in.ca_file" in refusal.text
    assert ann.may_read
