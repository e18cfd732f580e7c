"""Providers' real error responses, each with the fault that checkrein should classify it as."""

from .model_server import Raw


def _error(status, message, type="invalid_request_error", **fields):
    return Raw(status, {"error": {"type": type, "message": message, **fields}})


def _google(status, name, message, *details):
    return Raw(status, {"error": {"code": status, "status": name, "message": message, "details": details}})


def _xai(status, message):
    return Raw(status, {"code": "Client specified an invalid argument", "error": message})


def _relayed(status, raw):
    return Raw(status, {"error": {"code": status, "message": "Provider returned error", "metadata": {"raw": raw}}})


def _google_quota(name):
    details = {"violations": [{"quotaId": name}]}, {"retryDelay": "14s"}
    return _google(429, "RESOURCE_EXHAUSTED", "You exceeded your current quota.", *details)


OUTAGES = {
    "anthropic limit": ("quota", _error(400, "You have reached your specified API usage limits. You will regain")),
    "anthropic workspace": ("quota", _error(400, "You have reached your specified workspace API usage limits.")),
    "anthropic cap": ("quota", _error(429, "No.", details={"error_code": "enforced_spend_limit_reached"})),
    "anthropic hold": ("refused_key", _error(400, "No.", details={"error_code": "organization_on_hold"})),
    "anthropic disabled": ("refused_key", _error(400, "This organization has been disabled.")),
    "gemini key": ("refused_key", _google(400, "INVALID_ARGUMENT", "No.", {"reason": "API_KEY_INVALID"})),
    "gemini key in words": ("refused_key", _google(400, "INVALID_ARGUMENT", "Please pass a valid API key")),
    "gemini billing": ("quota", _google(400, "FAILED_PRECONDITION", "Please enable billing on your project")),
    "gemini day": ("quota", _google_quota("GenerateRequestsPerDayPerProjectPerModel-FreeTier")),
    "gemini minute": ("rate_limit", _google_quota("GenerateRequestsPerMinutePerProjectPerModel-FreeTier")),
    "xai key": ("refused_key", _xai(400, "Incorrect API key provided: xa***yz.")),
    "moonshot": ("quota", _error(429, "Suspended.", "exceeded_current_quota_error")),
    "openai project": ("quota", _error(429, "No.", code="project_spend_limit_exceeded")),
    "relayed": ("quota", _relayed(400, '{"error": {"code": "insufficient_quota"}}')),
}
MISTAKES = {
    "tool's name": ("bad_request", _error(400, "Invalid schema for function 'set_spend_limit': no 'items'.")),
    "tool named as a code": ("bad_request", _error(400, "Function 'insufficient_quota' is declared twice.")),
    "tool's words": ("bad_request", _error(400, "tools.0.input_schema: 'If the prompt is too long' is no object")),
    "echoed input": ("bad_request", _error(400, "[{'msg': 'No', 'input': 'My credit balance is too low'}]")),
    "model's words": ("bad_request", _error(400, "Failed to call", failed_generation="Incorrect API key provided")),
    "moderation": ("bad_request", _error(403, "Flagged.", metadata={"reasons": ["hate"], "flagged_input": "x"})),
    "xai long": ("context_overflow", _xai(400, "This model's maximum prompt length is 131072 but the request")),
    "groq long": ("context_overflow", _error(400, "Please reduce the length of the messages or completion.")),
    "ollama long": ("context_overflow", _error(400, "prompt too long; exceeded max context length by 9 tokens")),
    "claude long": (
        "context_overflow",
        _error(400, "input length and `max_tokens` exceed context limit: 199759 + 8192 > 200000"),
    ),
    "cohere long": ("context_overflow", _error(400, "too many tokens: size limit exceeded by 9 tokens")),
    "mistral long": ("context_overflow", _error(400, "No.", "invalid_request_prompt_too_long")),
    "relayed long": ("context_overflow", _relayed(400, "Your input exceeds the context window of this model.")),
}
