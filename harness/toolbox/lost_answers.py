"""Recognise an exception that leaves open whether a tool's own request took effect."""

# Class names in the standard library, httpx, requests, urllib3, aiohttp and botocore, so that none is imported here.
_NEVER_SENT = {"ConnectTimeout", "ConnectTimeoutError", "ConnectionTimeoutError", "ConnectError", "PoolTimeout"}
_NO_ANSWER = {
    *("TimeoutError", "ReadTimeout", "ReadTimeoutError", "ConnectionResetError", "IncompleteRead"),
    *("ReadError", "RemoteProtocolError", "ProtocolError", "ServerDisconnectedError", "ClientPayloadError"),
}
_GATEWAY_STATUSES = (502, 504)


def is_outcome_unknown(error: BaseException) -> bool:
    """Whether the error, or one that led to it, is a time-out, a dropped connection or a gateway's failure."""
    chain: list[BaseException] = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    names = {kind.__name__ for each in chain for kind in type(each).__mro__}
    holders = [holder for each in chain for holder in (each, getattr(each, "response", None))]
    statuses = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status"))
    return not names & _NEVER_SENT and (bool(names & _NO_ANSWER) or any(each in _GATEWAY_STATUSES for each in statuses))
