"""Signs a request to Bedrock anew, once it has been changed."""

from collections.abc import MutableMapping
from functools import cache
from typing import Any


def is_signed(headers: MutableMapping[str, Any]) -> bool:
    return "AWS4-" in str(headers.get("authorization"))


def is_by_our_credentials(headers: MutableMapping[str, Any]) -> bool:
    """Whether `sign` would sign as the same identity."""
    return bool((found := _credentials()) and f"Credential={found.access_key}/" in headers["authorization"])


def sign(url: str, headers: MutableMapping[str, Any], content: bytes) -> None:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest

    _, _, region, service, *_ = headers["authorization"].split("/")
    request = AWSRequest("POST", url, {"content-type": headers["content-type"]}, content)
    SigV4Auth(_credentials().get_frozen_credentials(), service, region).add_auth(request)
    headers.update(dict(request.headers))


@cache
def _credentials() -> Any:
    """The AWS credentials that Anthropic's client finds too. They renew themselves."""
    import boto3

    return boto3.Session().get_credentials()
