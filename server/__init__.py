"""The process behind `checkrein serve`: OTLP, the API of remote mode, access, metrics and background jobs."""

__all__: list[str] = []
