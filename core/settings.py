"""The settings, read from checkrein.toml and from CHECKREIN_* environment variables. The variables take precedence."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, HttpUrl, JsonValue, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from .access import DEFAULT_PROJECT
from .display import shorten
from .errors import CheckreinError, format_validation_error
from .files import read_text

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
RoleScope = Literal["read", "approve", "admin"]


def _check_names(given: dict[str, Any], model: type[BaseModel]) -> None:
    """Raise ValueError for the first name that is not a field of the model."""
    for name, value in given.items():
        if name not in model.model_fields:
            hint = f"the valid names are {', '.join(model.model_fields)}"
            if isinstance(value, dict) and name[:1].isdigit():
                hint = 'put a name with a dot in quotes, as in [prices."gpt-5.5"]'
            raise ValueError(f"{name!r} is not a known name; {hint}")


class Section(BaseModel):
    """Base class for a table in checkrein.toml. It rejects unknown names, and a boolean where a number is expected."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _check_names_and_booleans(cls, given: Any) -> Any:
        if isinstance(given, dict):
            _check_names(given, cls)
            for name, value in given.items():
                if (
                    isinstance(value, bool) and cls.model_fields[name].annotation is not bool
                ):  # pydantic reads it as 0 or 1
                    raise ValueError(f"{name} cannot be true or false; give it a value, or leave it out")
        return given


class TierPrice(Section):
    """Prices in dollars per million tokens, or per search. An omitted cache price equals the input price."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    cache_write_1h: Dollars | None = None
    input_audio: Dollars | None = None
    cache_audio_read: Dollars | None = None
    output_audio: Dollars | None = None
    input_image: Dollars | None = None
    output_image: Dollars | None = None
    web_search: Dollars | None = None
    file_search: Dollars | None = None


class ModelPrice(TierPrice):
    """A model's standard price, and its prices in other service tiers."""

    tiers: dict[str, TierPrice] = {}


class PrivacySettings(Section):
    """`[privacy]`: whether content is stored, and what is redacted from it."""

    capture_content: bool = True
    redact: tuple[Literal["keys", "emails", "cards", "phones"], ...] = ("keys",)
    patterns: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], str] = {}
    function: str | None = None

    @field_validator("redact")
    @classmethod
    def _always_redact_keys(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        """Add "keys" to a non-empty `redact` list, so that `redact = ["emails"]` still redacts API keys."""
        return ("keys", *given) if given and "keys" not in given else given

    @field_validator("patterns")
    @classmethod
    def _reject_backspace(cls, given: dict[str, str]) -> dict[str, str]:
        for name, pattern in given.items():
            if "\b" in pattern:
                raise ValueError(f"{name} would match nothing, as \\b is a backspace in double quotes; use single ones")
        return given


class RetentionSettings(Section):
    """`[retention]`: the ages in days at which whole traces, or only their content, are deleted."""

    traces_days: float | None = Field(default=None, gt=0, le=36_500)
    content_days: float | None = Field(default=None, gt=0, le=36_500)


class RolloutSettings(Section):
    """`[rollouts]`: how rollouts are run when there is no server.

    With `auto_control`, a task that takes part in a rollout starts the rollout controller in the background.
    """

    auto_control: bool = True


class LiveJudgeSettings(Section):
    """`[judge.live]`: grading of production tasks. `sample` is the share to grade, among those that match `where`."""

    rubrics: tuple[str, ...] = ()
    sample: float = Field(default=0.1, gt=0, le=1)
    daily_usd: Dollars | None = None
    where: dict[str, str] = {}


class JudgeSettings(Section):
    """`[judge]`: the judge's model and its parameters."""

    model: str | None = None
    params: dict[str, JsonValue] = {}
    live: LiveJudgeSettings = LiveJudgeSettings()


class SimulatedUserSettings(Section):
    """`[simulated_user]`: the model that plays the user in a case that has a goal.

    `max_turns` limits how many messages that model sends in one conversation.
    """

    model: str | None = None
    params: dict[str, JsonValue] = {}
    max_turns: int = Field(default=10, gt=0)


class AlertSettings(Section):
    """`[alerts]`: where alerts are sent, and the thresholds that raise them.

    The thresholds are checked separately for each agent that `agents` names.
    """

    webhook: HttpUrl | None = None
    slack: HttpUrl | None = None
    error_rate: float | None = Field(default=None, ge=0, lt=1)
    p95_seconds: float | None = Field(default=None, gt=0)
    daily_usd: Dollars | None = None
    silence_minutes: float | None = Field(default=None, gt=0, le=525_600)
    window_minutes: float = Field(default=15, gt=0, le=10_080)
    min_tasks: int = Field(default=20, ge=1)
    env: str | None = None
    release: str | None = None
    agents: tuple[str, ...] = ()
    problems: bool = True
    problems_minutes: float = Field(default=5, gt=0, le=1_440)


class EmbeddingSettings(Section):
    """`[embeddings]`: the embedding model. `base_url` and `api_key` default to OPENAI_BASE_URL and OPENAI_API_KEY."""

    model: str = Field(default="local:Xenova/all-MiniLM-L6-v2", pattern=r"^(local|openai):.+")
    base_url: HttpUrl | None = None
    api_key: str | None = Field(default=None, repr=False)


class HostingSettings(Section):
    """`[hosting]`: the limits of the queue of hosted tasks."""

    max_queued: int = Field(default=10_000, ge=1)
    stuck_seconds: float = Field(default=900, gt=0, le=31_536_000)
    attempts: int = Field(default=3, ge=1, le=1_000)
    keep_days: float = Field(default=7, gt=0, le=36_500)


class RateLimit(Section):
    """One entry of `[rate_limits]`: the most requests and tokens per minute for a provider, a host or a model."""

    requests_per_minute: float | None = Field(default=None, ge=1, allow_inf_nan=False)
    tokens_per_minute: float | None = Field(default=None, ge=1, allow_inf_nan=False)


class Role(Section):
    """One entry of `[sign_in.roles]`: what the people with these addresses, or in these groups, may do in a project."""

    addresses: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    scopes: tuple[RoleScope, ...] = Field(default=("read",), min_length=1)
    project: str = DEFAULT_PROJECT

    @field_validator("addresses")
    @classmethod
    def _check_addresses(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        for address in given:
            if not re.fullmatch(r"(\*|[^@*\s,<>]+)@[^@*\s,<>]+", address):
                raise ValueError(f"{address!r} is not like ann@example.com, or *@example.com for a whole domain")
        return given


class SignInSettings(Section):
    """`[sign_in]`: the OpenID provider through which people sign in to the server's dashboard, and their roles."""

    issuer: str | None = None
    client_id: str | None = None
    client_secret: str | None = Field(default=None, repr=False)
    ca_file: str | None = None
    request_scopes: tuple[str, ...] = ("email", "profile")
    groups_claim: str = "groups"
    session_hours: float = Field(default=12, gt=0, le=8_760)
    recheck_seconds: float = Field(default=60, gt=0)
    roles: dict[str, Role] = {}

    @field_validator("issuer")
    @classmethod
    def _require_tls(cls, given: str | None) -> str | None:
        if given and not re.fullmatch(r"https://\S+|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/\S*)?", given):
            raise ValueError("it must start with https://, unless the provider is on localhost")
        return given


class Settings(BaseSettings):
    """All settings. `Workspace.settings` returns the current ones."""

    model_config = SettingsConfigDict(
        env_prefix="CHECKREIN_", env_nested_delimiter="__", env_ignore_empty=True, extra="forbid", frozen=True
    )

    env: str | None = None
    record_model_calls: bool = True  # at the HTTP layer
    span_wait_seconds: float = Field(default=7, ge=0, allow_inf_nan=False)  # to wait for an HTTP target's spans
    prices: dict[str, ModelPrice] = {}
    tool_prices: dict[str, Dollars] = {}
    privacy: PrivacySettings = PrivacySettings()
    rollouts: RolloutSettings = RolloutSettings()
    retention: RetentionSettings = RetentionSettings()
    judge: JudgeSettings = JudgeSettings()
    simulated_user: SimulatedUserSettings = SimulatedUserSettings()
    targets: dict[str, Annotated[str, Field(pattern=r"^.+:[\w.]+$")]] = {}  # the hosted agents, by name
    hosting: HostingSettings = HostingSettings()
    alerts: AlertSettings = AlertSettings()
    rate_limits: dict[str, RateLimit] = {}  # by provider, host or provider:model
    embeddings: EmbeddingSettings = EmbeddingSettings()
    sign_in: SignInSettings = SignInSettings()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings


class _FileSettings(Settings):
    """Settings that ignore the environment."""

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)


def load_settings(path: Path | None, *, only_file: bool = False) -> Settings:
    """Read the settings from the file `path`, if it is not None, and from the environment.

    With `only_file`, the environment is ignored. Raise CheckreinError if any setting is invalid.
    """
    place = str(path) if only_file else f"{path} or a CHECKREIN_* variable" if path else "A CHECKREIN_* variable"
    given = {name.lower(): value for name, value in _read_toml(path).items()} if path else {}
    try:
        _check_names(given, Settings)
        return (_FileSettings if only_file else Settings)(**given)
    except SettingsError as error:
        raise CheckreinError(f"A CHECKREIN_* variable has a bad setting: {error}. Write it as JSON.") from error
    except ValueError as error:
        cause = format_validation_error(error) if isinstance(error, ValidationError) else error
        raise CheckreinError(f"{place} has a bad setting. {cause}.") from error


def _read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        name = f" in `{shorten(line.partition('=')[0], 40)}`" if "=" in line else ""  # the value may be a secret
        raise CheckreinError(
            f"{path} is not valid TOML{name}: {error}. Write numbers like 0.15, true and false in lower case, "
            "and text in straight quotes: single ones if it holds a backslash."
        ) from error
