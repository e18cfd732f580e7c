"""The provider for Amazon Bedrock's Converse API."""

import dataclasses
import functools
import os
import re
from importlib.util import find_spec
from typing import Any, Literal
from urllib.parse import quote

from ...core.concurrency import call_nonblocking
from ...core.errors import CheckreinError, describe_exception, missing_extra
from ...core.jsontext import to_json
from ...tracing.protocols import Body, WireProtocol
from ...tracing.protocols.anthropic_messages import DEFAULT_MAX_TOKENS
from ...tracing.protocols.base import with_value
from ...tracing.protocols.bedrock_common import family_of
from ...tracing.protocols.bedrock_converse import BedrockConverse
from . import schemas
from .base import ModelError, ModelRequest
from .direct import DirectModel

_PROTOCOL = BedrockConverse()
_CONVERSE_FIELDS = (
    *("system", "tools", "stream", "inferenceConfig", "toolConfig", "outputConfig", "guardrailConfig", "serviceTier"),
    *("additionalModelRequestFields", "additionalModelResponseFieldPaths", "performanceConfig", "requestMetadata"),
    *("promptVariables", "projectIdentifier", *_PROTOCOL.param_paths),
)
_CLAUDE_4_OR_LATER = re.compile(r"anthropic\.claude-(?!3|v\d|instant)")
_ENFORCES_SCHEMAS = re.compile(r"anthropic\.claude-[a-z]+-4-[56](?!\d)")
_BOUNDS = re.compile(r'"(minimum|maximum|exclusiveMinimum|exclusiveMaximum|multipleOf|minItems|maxItems)":')
_ARN_REGION = re.compile(r"arn:[^:]+:bedrock:([^:]+):")


class BedrockModel(DirectModel):
    """A model served by Amazon Bedrock's Converse API. Without an API key, it needs the `bedrock` extra.

    Args:
        name: The id or ARN of a model or an inference profile.
        region: The AWS region. Defaults to the ARN's, then AWS_REGION, AWS_DEFAULT_REGION and the profile's.
        profile: The AWS profile to sign requests with. By default, credentials are found as boto3 finds them.
        base_url: The API's address. Defaults to AWS_ENDPOINT_URL_BEDROCK_RUNTIME, AWS_ENDPOINT_URL, then the region's.
        api_key: A Bedrock API key. Defaults to AWS_BEARER_TOKEN_BEDROCK, unless `profile` is given.
        params: Request parameters for this model only. They override the prompt's.
        cache: How long Claude caches the prompt: "5m" or "1h". Nova has only "5m". None turns prompt caching off.

    Raises:
        CheckreinError: If `cache` has any other value.
    """

    provider = "aws.bedrock"

    def __init__(
        self,
        name: str,
        *,
        region: str | None = None,
        profile: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        params: dict[str, Any] | None = None,
        cache: Literal["5m", "1h"] | None = "5m",
    ) -> None:
        if cache not in ("5m", "1h", None):
            raise CheckreinError(f'The model bedrock:{name} has cache={cache!r}. Give "5m", "1h" or None.')
        super().__init__(name, base_url=base_url, api_key=api_key, params=params)
        self._given_region, self._profile, self._cache = region, profile, cache

    @property
    def prefix(self) -> str:
        return "bedrock"

    @property
    def accepted_params(self) -> list[str]:
        is_claude = family_of(self.name) == "anthropic"  # its newer models reject sampling parameters
        return [*super().accepted_params, *(("thinking",) if is_claude else ("temperature", "top_p"))]

    @property
    def _origin(self) -> str:
        return f"bedrock:{family_of(self.name) or self.name}"  # one address serves every maker, in any region

    @property
    def _region(self) -> str | None:
        in_arn = _ARN_REGION.match(self.name)
        named = (self._given_region, in_arn and in_arn[1], *map(os.environ.get, ("AWS_REGION", "AWS_DEFAULT_REGION")))
        return next(filter(None, named), None) or _profile_region(self._profile, _aws_variables())

    @property
    def _bearer_token(self) -> str:
        return (self._api_key or ("" if self._profile else os.environ.get("AWS_BEARER_TOKEN_BEDROCK", ""))).strip()

    def _default_url(self) -> str:
        # A replay needs an address but no region, and `check` rejects a live call without one.
        return f"https://bedrock-runtime.{self._region or 'us-east-1'}.amazonaws.com"

    def _env_name(self, suffix: str) -> str:
        own = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
        return own if os.environ.get(own) else "AWS_ENDPOINT_URL"

    def _check_credentials(self) -> None:
        if not self._bearer_token:
            self._signing_credentials()
        if not self._region and (not self._bearer_token or self.base_url == self._default_url()):
            raise CheckreinError(f"The model bedrock:{self.name} needs a region. Set AWS_REGION, such as us-east-1.")

    def _protocol(self) -> WireProtocol:
        return _PROTOCOL

    def _url(self, *, stream: bool) -> str:
        return f"{self.base_url.rstrip('/')}/model/{quote(self.name, safe='')}/converse{'-stream' if stream else ''}"

    def _enforced_schema(self, schema: schemas.Schema, request: ModelRequest) -> schemas.Schema | None:
        if not _ENFORCES_SCHEMAS.search(self.name) or schemas.is_recursive(schema) or _BOUNDS.search(to_json(schema)):
            return None
        return schemas.strict_form(schema) if schema.get("type") == "object" else None

    def _build_body(self, request: ModelRequest) -> Body:
        # Converse ignores a field that it does not know, so the rest go to the model, which checks them.
        params = {name: value for name, value in request.params.items() if name in _CONVERSE_FIELDS}
        if rest := {name: value for name, value in request.params.items() if name not in params}:
            params["additionalModelRequestFields"] = rest | params.get("additionalModelRequestFields", {})
        if params.get("tool_choice") == "none" and not request.tool_choice:  # Converse has no such choice
            params, request = params | {"tool_choice": None, "tools": ()}, dataclasses.replace(request, tools=[])
        body = super()._build_body(dataclasses.replace(request, params=params))
        is_claude = bool(_CLAUDE_4_OR_LATER.search(self.name))
        if is_claude and "maxTokens" not in body.get("inferenceConfig", {}):
            budget = body.get("additionalModelRequestFields", {}).get("thinking", {}).get("budget_tokens", 0)
            body = with_value(body, "inferenceConfig.maxTokens", DEFAULT_MAX_TOKENS + budget)
        if self._cache and (is_claude or family_of(self.name) == "nova"):
            # Two cache points: one follows the last message, and one after the system prompt is reused by later tasks.
            point = {"cachePoint": {"type": "default"} | ({"ttl": "1h"} if is_claude and self._cache == "1h" else {})}
            for blocks in (body.get("system"), body["messages"][-1]["content"]):
                if blocks and ("text" in blocks[-1] or (is_claude and "toolResult" in blocks[-1])):
                    blocks.append(point)
        return body

    async def _credentials(self, url: str, content: bytes) -> dict[str, str]:
        if token := self._bearer_token:
            return {"authorization": f"Bearer {token}"}
        headers: dict[str, str] = await call_nonblocking(self._signature, url, content)  # it may renew the credentials
        return headers

    def _signature(self, url: str, content: bytes) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import BotoCoreError, ClientError, ConnectionError

        try:
            credentials = self._signing_credentials().get_frozen_credentials()
        except (BotoCoreError, ClientError, RuntimeError) as error:
            message = f"AWS gave no credentials: {describe_exception(error)}"
            raise ModelError(message, "unavailable" if isinstance(error, ConnectionError) else "refused_key") from error
        request = AWSRequest("POST", url, data=content)
        SigV4Auth(credentials, "bedrock", self._region).add_auth(request)
        return dict(request.headers.items())

    def _signing_credentials(self) -> Any:
        if find_spec("botocore") is None:
            raise CheckreinError(
                f"{missing_extra(f'The model bedrock:{self.name}', 'bedrock')} "
                "Or set AWS_BEARER_TOKEN_BEDROCK to a Bedrock API key."
            )
        from botocore.exceptions import BotoCoreError

        try:
            return _find_credentials(self._profile, _aws_variables(), os.getpid())
        except BotoCoreError as error:
            raise CheckreinError(
                f"The model bedrock:{self.name} needs AWS credentials ({error}). Set AWS_PROFILE, or AWS_ACCESS_KEY_ID "
                "and AWS_SECRET_ACCESS_KEY, or AWS_BEARER_TOKEN_BEDROCK."
            ) from error


def _aws_variables() -> tuple[tuple[str, str], ...]:
    """Return the environment variables that botocore reads, as `(name, value)` pairs to use in a cache key."""
    return tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))


@functools.lru_cache(maxsize=32)
def _find_credentials(profile: str | None, _variables: object, _process: int) -> Any:
    from botocore.exceptions import NoCredentialsError
    from botocore.session import Session

    if (credentials := Session(profile=profile).get_credentials()) is None:
        raise NoCredentialsError
    return credentials


@functools.lru_cache(maxsize=32)
def _profile_region(profile: str | None, _variables: object) -> str | None:
    if find_spec("botocore") is None:
        return None
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    try:
        region: str | None = Session(profile=profile).get_config_variable("region")
    except BotoCoreError:  # a missing profile is reported with the credentials
        return None
    return region
