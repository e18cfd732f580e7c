"""The HTTP routes that start and end a visitor's session, and that set the session's cookie.

Every route is directly under the dashboard's base URL, and the cookies have no Path attribute. A browser therefore
limits each cookie to the dashboard's base path, even if a reverse proxy serves the dashboard under another path.
"""

import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from ..core.display import shorten
from ..core.errors import AccessError, CheckreinError
from . import sessions
from .access import requires_sign_in
from .launch import PUBLIC_URL_VARIABLE, check_sign_in
from .markup import tag
from .people import sign_in_settings
from .sessions import ExpiringValues, VisitorSession, cookie_name

if TYPE_CHECKING:
    from .openid import Authorization

SIGN_IN_SECONDS = 900
_SIGNED_OUT = "signed-out"  # the session cookie's value after a sign-out


@dataclass(frozen=True)
class _PendingSignIn:
    authorization: "Authorization"
    browser: str  # a cookie's value, so that only the browser that began the sign-in can finish it
    query: str  # the query string of the page to show after the sign-in


_pending = ExpiringValues[_PendingSignIn](limit=2_000)  # by OAuth's `state`


def _begin(request: Request) -> Response:
    """Send the browser to the OpenID provider."""
    check_sign_in(sign_in_settings())
    from . import openid

    asks_again = request.cookies.get(cookie_name()) == _SIGNED_OUT
    authorization = openid.begin(f"{_base_url(request)}signed-in", asks_again=asks_again)
    browser = request.cookies.get(cookie_name("browser")) or sessions.new_token()
    pending = _PendingSignIn(authorization, browser, urlencode(request.query_params.multi_items()))
    _pending.add(pending, SIGN_IN_SECONDS, authorization.state)
    return _with_cookie(request, RedirectResponse(authorization.url, 303), cookie_name("browser"), browser)


def _finish(request: Request) -> Response:
    """Finish a sign-in when the OpenID provider sends the browser back. Start a session, and redirect to the page."""
    answer, browser = request.query_params, request.cookies.get(cookie_name("browser"), "")
    pending = _pending.pop(answer.get("state", ""))
    if not pending or not secrets.compare_digest(pending.browser.encode(), browser.encode()):
        raise AccessError("This sign-in has expired, or it began in another browser.")
    if "code" not in answer:
        cause = shorten(answer.get("error_description") or answer.get("error") or "It sent no code.", 400)
        raise AccessError(f"The OpenID provider did not sign you in: {cause}")
    from . import openid

    person = openid.finish(pending.authorization, answer["code"])
    token = sessions.start(VisitorSession(person=person), sign_in_settings().session_hours * 3600)
    return _replace_session(request, RedirectResponse(f"./?{pending.query}".rstrip("?"), 303), token)


def _trade_ticket(request: Request) -> Response:
    """Set the session's cookie for a visitor who has just signed in with an API key.

    The request's X-Ticket header holds a ticket, which is a single-use secret that identifies the session. A browser
    does not let another website's page send that header.
    """
    token, response = sessions.tickets.pop(request.headers.get("X-Ticket", "")), Response(status_code=204)
    return _replace_session(request, response, token) if token else response


def _sign_out(request: Request) -> Response:
    response = RedirectResponse("./", 303)
    has_ended = sessions.sign_out(request.query_params.get("code", ""))
    return _replace_session(request, response, _SIGNED_OUT) if has_ended else response


def _replace_session(request: Request, response: Response, token: str) -> Response:
    """Set the session cookie, and end the session that the browser had before."""
    sessions.end(request.cookies.get(cookie_name(), ""))
    return _with_cookie(request, response, cookie_name(), token)


def _with_cookie(request: Request, response: Response, name: str, value: str) -> Response:
    origin = request.headers.get("Origin", "")
    is_secure = (origin if "://" in origin else _base_url(request)).startswith("https:")
    # With SameSite=Strict, the browser would withhold the cookies when the provider sends it back.
    response.set_cookie(name, value, path=None, secure=is_secure, httponly=True, samesite="lax")
    return response


def _base_url(request: Request) -> str:
    return os.environ.get(PUBLIC_URL_VARIABLE) or str(request.base_url)


def _route(path: str, method: str, handle: Callable[[Request], Response]) -> Route:
    def respond(request: Request) -> Response:
        try:
            response = handle(request) if requires_sign_in() else Response(status_code=404)
        except CheckreinError as error:
            content = tag("h1", "You are not signed in."), tag("p", str(error)), tag("a", "Try again", href="./")
            style = "font: 15px/1.5 sans-serif; margin: 3rem; color-scheme: light dark"
            page = tag("html", tag("title", "checkrein"), tag("body", content), style=style, lang="en")
            response = HTMLResponse(f"<!doctype html>{page}", 403 if isinstance(error, AccessError) else 503)
        response.headers["Cache-Control"] = "no-store"
        return response

    return Route(path, respond, methods=[method])


ROUTES = [
    _route("/sign-in", "GET", _begin),
    _route("/signed-in", "GET", _finish),
    _route("/session", "POST", _trade_ticket),
    _route("/sign-out", "POST", _sign_out),
]
