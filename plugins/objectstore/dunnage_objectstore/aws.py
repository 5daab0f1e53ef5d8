"""Resolve the credentials, endpoint, CA bundle and region of an S3 bucket, as the AWS CLI does."""

# boto3 and botocore have no annotations.
# mypy: disable-error-code="import-untyped"

import os
import re
import ssl
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import requests
lazy import boto3
lazy import botocore.session
lazy from obstore.auth.boto3 import Boto3CredentialProvider

# obstore calls the provider 5 minutes before this TTL ends. botocore refreshes credentials 10 minutes before expiry.
_CREDENTIALS_TTL = timedelta(minutes=6)
_DEFAULT_ENDPOINT = re.compile(r"https://s3(\.[\w-]+)?\.amazonaws\.com")
_DEFAULT_REGION = "us-east-1"
_WRONG_REGION_STATUSES = (301, 307, 400)
_TIMEOUT_SECONDS = 10


def resolve_s3_settings(bucket: str, endpoint: str) -> dict[str, Any]:
    """Return the arguments for an S3Store, other than those that it reads from the environment."""
    is_public = os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true", "on", "yes", "y")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    needs_credentials = not is_public and not os.environ.get("AWS_ACCESS_KEY_ID")
    settings: dict[str, Any] = _resolve_credentials(region) if needs_credentials else {"region": region}
    if endpoint:
        settings["endpoint"] = endpoint
    ca_bundle = settings.pop("ca_bundle", None) or os.environ.get("AWS_CA_BUNDLE")
    if ca_bundle and not settings.get("endpoint", "").startswith("http://"):
        settings["client_options"] = {"root_certificate": _read_ca_bundle(ca_bundle)}
    return settings | {"region": _discover_region(bucket, settings.get("endpoint"), settings["region"], ca_bundle)}


def _resolve_credentials(region: str | None) -> dict[str, Any]:
    """Return settings from boto3's provider chain: profiles, SSO, roles, then instance metadata unless disabled."""
    botocore_session = botocore.session.get_session()
    if metadata_endpoint := os.environ.get("AWS_METADATA_ENDPOINT"):  # This is obstore's name for the setting.
        botocore_session.set_config_variable("ec2_metadata_service_endpoint", metadata_endpoint)
    region = region or botocore_session.get_config_variable("region")
    session = boto3.Session(botocore_session=botocore_session, region_name=region or _DEFAULT_REGION)
    if session.get_credentials() is None:
        raise ValueError(
            "no AWS credentials were found. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. "
            "For a public bucket, set AWS_SKIP_SIGNATURE=true."
        )
    provider = Boto3CredentialProvider(session, ttl=_CREDENTIALS_TTL)
    try:
        provider()
    except Exception as error:
        raise ValueError(f"cannot log in with the AWS profile {session.profile_name!r}: {error}") from None
    settings = {
        "credential_provider": provider,
        "region": region,
        "ca_bundle": botocore_session.get_config_variable("ca_bundle"),
    }
    endpoint = session.client("s3").meta.endpoint_url
    return settings if _DEFAULT_ENDPOINT.fullmatch(endpoint) else settings | {"endpoint": endpoint}


def _read_ca_bundle(path: str) -> bytes:
    """Return the PEM certificates in the file at `path`, or raise ValueError if it is unreadable or has none."""
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cafile=path)
        return Path(path).read_bytes()
    except OSError as error:
        raise ValueError(f"cannot load {path}, from AWS_CA_BUNDLE or the profile's ca_bundle: {error}") from None


def _discover_region(bucket: str, endpoint: str | None, configured_region: str | None, ca_bundle: str | None) -> str:
    """Return the region of `bucket`. S3 includes it in the response to any HEAD of the bucket, even a rejected one."""
    region = configured_region or _DEFAULT_REGION
    url = f"{(endpoint or f'https://s3.{region}.amazonaws.com').rstrip('/')}/{bucket}"
    with suppress(requests.RequestException):  # The request that follows will report the error.
        response = requests.head(url, timeout=_TIMEOUT_SECONDS, verify=ca_bundle or True)
        if not configured_region or response.status_code in _WRONG_REGION_STATUSES:
            return response.headers.get("x-amz-bucket-region") or region
    return region
