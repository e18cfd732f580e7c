"""Signing people in through OpenID Connect, using the authorization code flow with PKCE. Authlib checks the tokens.

Streamlit's `st.login` is not used. It keeps a person's identity in a signed cookie, so the server would have no way to
end that person's session.
"""

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration, OAuth2Mixin, OpenIDMixin
from authlib.integrations.requests_client import OAuth2Session

from ..core.display import shorten
from ..core.errors import AccessError, UnavailableError
from ..core.http_client import is_loopback
from ..core.workspace import host_workspace
from .people import Person, normal_address, sign_in_settings

TIMEOUT_SECONDS = 10
CLOCK_SKEW_SECONDS = 60

Claims = Mapping[str, Any]


@dataclass(frozen=True)
class Authorization:
    """A sign-in that has begun, and that the OpenID provider has not answered yet.

    `url` is the provider's sign-in page, to which the browser is sent. The other fields are needed to match and check
    the provider's answer.
    """

    url: str
    state: str
    nonce: str
    code_verifier: str
    redirect_uri: str


def begin(redirect_uri: str, *, asks_again: bool) -> Authorization:
    """Start a sign-in, after which the provider will send the browser back to `redirect_uri`.

    With `asks_again`, the provider is told to show its login page even if the person is still logged in there.
    """
    scopes = list(dict.fromkeys(["openid", *sign_in_settings().request_scopes]))
    prompts = ["login"] * asks_again + ["consent"] * ("offline_access" in scopes)  # offline_access requires consent
    with _provider() as provider:
        started = provider.create_authorization_url(redirect_uri, scope=scopes, prompt=" ".join(prompts) or None)
    return Authorization(started["url"], started["state"], started["nonce"], started["code_verifier"], redirect_uri)


def finish(authorization: Authorization, code: str) -> Person:
    """Exchange the provider's code for its tokens, check them, and return who signed in."""
    with _provider() as provider:
        token = provider.fetch_access_token(
            authorization.redirect_uri, code=code, code_verifier=authorization.code_verifier
        )
        claims = provider.parse_id_token(token, authorization.nonce, leeway=CLOCK_SKEW_SECONDS)
        if claims is None:
            raise AccessError("The OpenID provider sent no ID token.")
        return Person(*_identity(provider, token, claims, claims), claims, token.get("refresh_token") or "")


def recheck(person: Person) -> Person:
    """Check with the provider that `person` may still sign in, and return them with their current address and groups.

    This uses the person's refresh token. Raise AccessError if the provider refuses it, for example because the account
    has been disabled.
    """
    with _provider() as provider:
        token = provider.fetch_access_token(grant_type="refresh_token", refresh_token=person.refresh_token)
        claims = provider.parse_refreshed_id_token(token, person.id_claims, leeway=CLOCK_SKEW_SECONDS)
        identity = _identity(provider, token, claims or {}, person.id_claims)
        return Person(*identity, person.id_claims, token.get("refresh_token") or person.refresh_token)


def _identity(provider: "_OpenIdClient", token: Claims, claims: Claims, first: Claims) -> tuple[str, frozenset[str]]:
    """Return a person's verified email address and their groups. Raise AccessError if no address is verified.

    Both are read from `claims`, the claims of the latest ID token. If either is missing there, it is requested from the
    provider's UserInfo endpoint. `first` holds the claims of the session's first ID token, and is used to check that
    UserInfo describes the same person.
    """
    address, groups = _verified_address(claims), _groups(claims)
    if (not address or groups is None) and "userinfo_endpoint" in provider.server_metadata:
        # The token's expiry is left out, so that Authlib does not try to renew a short-lived token before using it.
        details = provider.userinfo(
            token={"access_token": token["access_token"], "token_type": "Bearer", "userinfo": first}
        )
        address, groups = address or _verified_address(details), _groups(details) if groups is None else groups
    if not address:
        raise AccessError("The OpenID provider gave no verified email address for this account.")
    return address, groups or frozenset()


def _verified_address(claims: Claims) -> str | None:
    address = claims.get("email")
    verified = claims.get("email_verified", claims.get("xms_edov"))  # Microsoft Entra ID sends only xms_edov
    if isinstance(address, str) and "@" in address and address.isprintable() and verified in (True, "true"):
        return normal_address(address)
    return None


def _groups(claims: Claims) -> frozenset[str] | None:
    """Return a person's groups, from the claim that the setting `groups_claim` names. Return None if it is absent."""
    name = sign_in_settings().groups_claim
    found: Any = claims
    for part in [name] if name in claims else name.split("."):
        found = found.get(part) if isinstance(found, Mapping) else None
    if found is None:
        return None
    return frozenset(group for group in (found if isinstance(found, list) else [found]) if isinstance(group, str))


class _ProviderSession(OAuth2Session):
    def request(self, *args: Any, **kwargs: Any) -> requests.Response:
        # Unless `verify` comes with the request, REQUESTS_CA_BUNDLE would override `ca_file`.
        kwargs.update(verify=self.verify, timeout=TIMEOUT_SECONDS)
        return super().request(*args, **kwargs)


class _OpenIdClient(OAuth2Mixin[requests.Response], OpenIDMixin, BaseApp[requests.Response]):
    client_cls = _ProviderSession


@contextmanager
def _provider() -> Iterator[_OpenIdClient]:
    """Yield a client for the OpenID provider that the settings name.

    If the provider refuses a request in the `with` block, or its token is invalid, raise AccessError. If the provider
    cannot be reached or gives no usable answer, raise UnavailableError.
    """
    settings = sign_in_settings()
    if not (settings.issuer and settings.client_id):
        raise AccessError("This server has no OpenID provider.")
    ca_file = settings.ca_file and str(host_workspace().project / settings.ca_file)
    try:
        yield _discover(settings.issuer, settings.client_id, settings.client_secret, ca_file)
    except AuthlibBaseError as error:
        cause = shorten(f"{error.error}: {error.description}" if error.description else str(error.error), 400)
        kind = UnavailableError if error.error in ("server_error", "temporarily_unavailable") else AccessError
        raise kind(f"The sign-in at {settings.issuer} failed. {cause}") from error
    except requests.exceptions.SSLError as error:
        raise UnavailableError(
            f"The certificate of {settings.issuer} cannot be verified. For a private authority, set sign_in.ca_file."
        ) from error
    except (OSError, ValueError, KeyError, RuntimeError) as error:  # the errors of `requests` are OSErrors
        raise UnavailableError(
            f"The OpenID provider at {settings.issuer} gave no usable answer: {shorten(str(error), 400)}"
        ) from error


@functools.lru_cache(maxsize=1)
def _discover(issuer: str, client_id: str, secret: str | None, ca_file: str | None) -> _OpenIdClient:
    client = _OpenIdClient(
        FrameworkIntegration("checkrein"),
        client_id=client_id,
        client_secret=secret,
        issuer=issuer,
        server_metadata_url=f"{issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "code_challenge_method": "S256",
            "verify": ca_file or True,
            "trust_env": not is_loopback(issuer),
        },
    )
    methods = client.load_server_metadata().get("token_endpoint_auth_methods_supported")
    if secret and methods and "client_secret_basic" not in methods:
        client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
    return client
