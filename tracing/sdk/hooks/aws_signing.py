"""Signs a changed Bedrock request again, where an SDK has signed it before the hook sees it.

The `anthropic` package, LiteLLM and aiobotocore do that. botocore's own hook runs before signing.
"""

import re
from collections.abc import Mapping

from ....core.errors import CheckreinError, warn_once

_SIGNATURE = re.compile(r"AWS4-HMAC-SHA256 Credential=([^/]+)/\d+/([^/]+)/([^/]+)/")


def signature_headers(url: str, headers: Mapping[str, str], content: bytes) -> dict[str, str]:
    """Return the headers that replace the request's AWS signature, or none if it has no such signature.

    Raises:
        CheckreinError: If the request was signed with other credentials than the default ones.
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
