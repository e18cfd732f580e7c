"""The providers for Google's Gemini models, at the Gemini API and on Vertex AI."""

import functools
import os
import re
import threading
from typing import Any
from urllib.parse import quote

from ...core.concurrency import call_nonblocking
from ...core.errors import CheckreinError, describe_exception, missing_extra
from ...tracing.protocols import Body, WireProtocol
from ...tracing.protocols.base import new_id, with_value
from ...tracing.protocols.gemini import Gemini
from . import schemas
from .base import ModelError, ModelRequest
from .direct import DirectModel

_BEFORE_GEMINI_3 = re.compile(r"gemini-[12]\.")  # these cannot combine functions with a schema or Google's tools
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_refreshing = threading.Lock()


class _GoogleModel(DirectModel):
    def _protocol(self) -> WireProtocol:
        return Gemini(id_prefix=new_id("")[:8] + "-")  # a call's position is not unique once the history is shortened

    def _enforced_schema(self, schema: schemas.Schema, request: ModelRequest) -> schemas.Schema | None:
        has_tools = request.tools or request.params.get("tools")
        is_forced = request.tool_choice or request.params.get("tool_choice") not in (None, "auto", "none")
        if has_tools and (is_forced or _BEFORE_GEMINI_3.search(self.name)):
            return None
        return schema if schemas.is_closed(schema) and not schemas.is_recursive(schema) else None

    def _url_at(self, path: str, *, stream: bool) -> str:
        action = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return f"{self.base_url.rstrip('/')}/{quote(path, safe='/@')}:{action}"


class GeminiModel(_GoogleModel):
    """A model served by Google's Gemini API.

    Args:
        name: The model's name at Google.
        base_url: The API's address, without a version. Defaults to GOOGLE_GEMINI_BASE_URL, then to Google's own.
        api_key: The API key. Defaults to GOOGLE_API_KEY, then to GEMINI_API_KEY.
        params: Request parameters for this model only. They override the prompt's.
    """

    provider = "gcp.gemini"
    default_url = "https://generativelanguage.googleapis.com"

    @property
    def prefix(self) -> str:
        return "gemini"

    def _build_body(self, request: ModelRequest) -> Body:
        body = super()._build_body(request)
        if request.tools and request.params.get("tools") and not _BEFORE_GEMINI_3.search(self.name):
            return with_value(body, "toolConfig.includeServerSideToolInvocations", True)  # required to mix the two
        return body

    def _url(self, *, stream: bool) -> str:
        return self._url_at(f"v1beta/{self.name if '/' in self.name else f'models/{self.name}'}", stream=stream)

    async def _credentials(self, url: str, content: bytes) -> dict[str, str]:
        return {"x-goog-api-key": self._key()}

    def _env_name(self, suffix: str) -> str:
        if suffix == "BASE_URL":
            return "GOOGLE_GEMINI_BASE_URL"
        return "GOOGLE_API_KEY" if os.environ.get("GOOGLE_API_KEY", "").strip() else "GEMINI_API_KEY"


class VertexModel(_GoogleModel):
    """A Gemini model served by Vertex AI, with Application Default Credentials. It needs the `vertex` extra.

    Args:
        name: The model's name at Google, or `endpoints/ID` for a tuned model.
        project: The Google Cloud project. Defaults to GOOGLE_CLOUD_PROJECT, then to that of the credentials.
        location: The region. Defaults to GOOGLE_CLOUD_LOCATION, then to "global".
        base_url: The API's address, without a version. Defaults to GOOGLE_VERTEX_BASE_URL, then to the location's.
        params: Request parameters for this model only. They override the prompt's.
    """

    provider = "gcp.vertex_ai"

    def __init__(
        self,
        name: str,
        *,
        project: str | None = None,
        location: str | None = None,
        base_url: str | None = None,
        params: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(name, base_url=base_url, params=params)
        self._given_project, self._given_location = project, location

    @property
    def prefix(self) -> str:
        return "vertex"

    @property
    def _location(self) -> str:
        return self._given_location or os.environ.get("GOOGLE_CLOUD_LOCATION") or "global"

    def _default_url(self) -> str:
        if self._location in ("us", "eu"):
            return f"https://aiplatform.{self._location}.rep.googleapis.com"
        return f"https://{'' if self._location == 'global' else f'{self._location}-'}aiplatform.googleapis.com"

    def _check_credentials(self) -> None:
        self._project()

    def _url(self, *, stream: bool) -> str:
        model = (
            self.name
            if self.name.startswith(("endpoints/", "publishers/"))
            else f"publishers/google/models/{self.name}"
        )
        return self._url_at(f"v1beta1/projects/{self._project()}/locations/{self._location}/{model}", stream=stream)

    async def _credentials(self, url: str, content: bytes) -> dict[str, str]:
        credentials, _ = self._account()
        if not credentials.valid:
            await call_nonblocking(_refresh, credentials)
        headers: dict[str, str] = {}
        credentials.apply(headers)
        return headers

    def _env_name(self, suffix: str) -> str:
        return f"GOOGLE_VERTEX_{suffix}"

    def _project(self) -> str:
        _, own = self._account()
        if project := self._given_project or os.environ.get("GOOGLE_CLOUD_PROJECT") or own:
            return project
        raise CheckreinError(f"The model vertex:{self.name} needs a project. Set GOOGLE_CLOUD_PROJECT.")

    def _account(self) -> tuple[Any, str | None]:
        """Return the default credentials, and their project."""
        try:
            import google.auth.transport.requests
        except ImportError as error:
            raise CheckreinError(missing_extra(f"The model vertex:{self.name}", "vertex")) from error
        try:
            return _default_account(os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"))
        except google.auth.exceptions.GoogleAuthError as error:
            raise CheckreinError(
                f"The model vertex:{self.name} needs Google Cloud credentials. Run `gcloud auth application-default "
                f"login`, or set GOOGLE_APPLICATION_CREDENTIALS. {error.args[0]}"
            ) from error


@functools.lru_cache(maxsize=8)
def _default_account(_file: str | None) -> tuple[Any, str | None]:
    import google.auth

    credentials, project = google.auth.default(scopes=_SCOPES)
    return credentials, project


def _refresh(credentials: Any) -> None:
    """Get a new access token, unless another call has just done so."""
    from google.auth.exceptions import GoogleAuthError, TransportError
    from google.auth.transport.requests import Request

    try:
        with _refreshing:
            if not credentials.valid:
                credentials.refresh(Request())
    except GoogleAuthError as error:
        is_passing = isinstance(error, TransportError) or getattr(error, "retryable", False)
        message = f"Google gave no access token: {describe_exception(error)}"
        raise ModelError(message, "unavailable" if is_passing else "refused_key") from error
