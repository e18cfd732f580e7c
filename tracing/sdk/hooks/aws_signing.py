"""Signs a Bedrock request again after a handler has changed it.

The `anthropic` package, LiteLLM and aiobotocore sign a request before checkrein's hook sees it, so a change makes the
signature invalid. botocore does not need this, because its hook runs before the request is signed.
"""

import re
from collections.abc import Mapping

from ....core.errors import CheckreinError, warn_once

_SIGNATURE = re.compile(r"AWS4-HMAC-SHA256 Credential=([^/]+)/\d+/([^/]+)/([^/]+)/")


def signature_headers(url: str, headers: Mapping[str, str], content: bytes) -> dict[str, str]:
    """Return the headers that sign a changed request for AWS again. Return {} if `headers` has no AWS signature.

    Raises:
        CheckreinError: If the original request was not signed with the default AWS credentials.
    """
    if not (signed := _SIGNATURE.match(headers.get("authorization", ""))):
        return {}
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.session import get_session

    key, region, service = signed.groups()
    credentials = get_session().get_credentials()
    if credentials is None or (credentials := credentials.get_frozen_credentials()).access_key != key:
        message = (
            "A changed Bedrock request must be signed again, but its client does not use the default AWS credentials. "
            "Give the credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or in AWS_PROFILE."
        )
        warn_once(message)  # SDKs report the error as a failed connection.
        raise CheckreinError(message)
    request = AWSRequest("POST", url, data=content)
    SigV4Auth(credentials, service, region).add_auth(request)
    return dict(request.headers.items())
