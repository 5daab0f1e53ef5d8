"""S3 authentication. One server on loopback mocks S3, STS, SSO and the instance metadata service."""

import hashlib
import json
import os
import re
import ssl
import subprocess
import sys

import pytest

from dunnage.errors import StorageError
from tests.support.web import Handler, serve_http

FUTURE_TIME = "2999-01-01T00:00:00Z"
START_URL = "https://sso.invalid/start"
SSO_CONFIG = f"sso_start_url = {START_URL}\nsso_region = us-east-1\nsso_account_id = 1\nsso_role_name = reader"
KEYS_CONFIG = "aws_access_key_id = {}\naws_secret_access_key = secret"


class AwsHandler(Handler):
    """The content of every object is the access key and the region that its request was signed with."""

    def do_GET(self):
        self.server.paths.append(self.path)
        if self.path.startswith("/latest/"):
            role = {"AccessKeyId": "instance", "SecretAccessKey": "s", "Token": "t", "Expiration": FUTURE_TIME}
            return self.send_reply(200, json.dumps(role).encode() if self.path.endswith("/role") else b"role")
        if self.headers.get("x-amz-sso_bearer_token", FUTURE_TIME) != FUTURE_TIME:
            return self.send_reply(401, b"{}", {"x-amzn-ErrorType": "UnauthorizedException"})
        if self.path.startswith("/federation/"):
            role = {"accessKeyId": "sso", "secretAccessKey": "s", "sessionToken": "t", "expiration": 32e12}
            return self.send_reply(200, json.dumps({"roleCredentials": role}).encode())
        signature = re.search(r"Credential=(\w+)/\d+/([\w-]+)", self.headers.get("Authorization", ""))
        key, region = signature.groups() if signature else ("anonymous", "")
        if self.path == "/bucket" or region not in ("", self.server.region):
            return self.send_reply(301, headers={"x-amz-bucket-region": self.server.region})
        if key == "expired":
            return self.send_reply(
                400, b"<Error><Code>ExpiredToken</Code><Message>The token has expired.</Message></Error>"
            )
        return self.send_reply(200, f"{key} {region}".encode(), {"ETag": '"1"'})

    do_HEAD = do_PUT = do_GET

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        fields = {"AccessKeyId": "assumed", "SecretAccessKey": "s", "SessionToken": "t", "Expiration": FUTURE_TIME}
        body = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
        self.send_reply(200, f"<R><AssumeRoleResult><Credentials>{body}</Credentials></AssumeRoleResult></R>".encode())


@pytest.fixture(autouse=True)
def aws(monkeypatch, tmp_path):
    """The mock server. No access keys are set, so it is every endpoint that obstore or botocore could query."""
    with serve_http(AwsHandler) as server:
        server.paths, server.region = [], "us-east-1"
        for name in [name for name in os.environ if name.startswith(("AWS_", "BOTO_"))]:
            monkeypatch.delenv(name)
        for name in ("ENDPOINT_URL", "STS_ENDPOINT", "METADATA_ENDPOINT", "EC2_METADATA_SERVICE_ENDPOINT"):
            monkeypatch.setenv(f"AWS_{name}", server.url)
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "*")
        # botocore computes this path at import time.
        monkeypatch.setattr("botocore.credentials.SSOProvider._SSO_TOKEN_CACHE_DIR", f"{tmp_path}/.aws/sso/cache")
        (tmp_path / ".aws/sso/cache").mkdir(parents=True)
        yield server


@pytest.fixture
def fetch_identity(storage, tmp_path):
    """A function that downloads an object with an AWS config, and returns the access key and region that were used."""

    def download_object(config=""):
        (tmp_path / ".aws/config").write_text(config)
        storage.download("s3://bucket/key", tmp_path / "file")
        return (tmp_path / "file").read_text()

    return download_object


@pytest.fixture
def tls_aws(aws, monkeypatch, tmp_path):
    """A mock S3 endpoint in eu-north-1, whose certificate is signed by the private CA in the file `ca_bundle`."""
    script = """
        new="openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        $new -subj /CN=ca -addext basicConstraints=critical,CA:true -addext keyUsage=keyCertSign \\
            -addext subjectKeyIdentifier=hash -keyout ca.key -out ca.pem
        $new -subj /CN=s3 -addext subjectAltName=IP:127.0.0.1 -addext authorityKeyIdentifier=keyid \\
            -CA ca.pem -CAkey ca.key -keyout s3.key -out s3.pem
    """
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "s3.pem", tmp_path / "s3.key")
    monkeypatch.setattr("dunnage_objectstore.clients._RETRY_CONFIG", {"max_retries": 0})
    with serve_http(AwsHandler, context) as server:
        server.paths, server.region, server.ca_bundle = [], "eu-north-1", str(tmp_path / "ca.pem")
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", server.url)
        yield server


def write_sso_token(home, expiry_time):
    name = hashlib.sha1(START_URL.encode()).hexdigest()
    (home / f".aws/sso/cache/{name}.json").write_text(
        json.dumps({"accessToken": expiry_time, "expiresAt": expiry_time})
    )


def test_download_with_each_profile_type_uses_its_credentials(fetch_identity, monkeypatch, tmp_path):
    (tmp_path / "login.py").write_text(
        f"print({json.dumps({'Version': 1, 'AccessKeyId': 'process', 'SecretAccessKey': 's'})!r})"
    )
    write_sso_token(tmp_path, FUTURE_TIME)
    profiles = {
        "default": KEYS_CONFIG.format("default"),
        "sso": SSO_CONFIG,
        "assumed": "role_arn = arn:aws:iam::123456789012:role/reader\nsource_profile = default",
        "process": f"credential_process = {sys.executable} {tmp_path}/login.py",
    }
    config = "".join(f"[profile {name}]\n{text}\n" for name, text in profiles.items())
    assert fetch_identity(config) == "default us-east-1"
    for name in profiles:
        monkeypatch.setenv("AWS_PROFILE", name)
        assert fetch_identity(config) == f"{name} us-east-1"


def test_download_uses_endpoint_url_of_profile(fetch_identity, aws, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    # If the profile's endpoint were ignored, this proxy would keep the request on loopback.
    monkeypatch.setenv("https_proxy", aws.url)
    monkeypatch.setenv("HTTPS_PROXY", aws.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")
    assert fetch_identity(f"[default]\n{KEYS_CONFIG.format('local')}\nendpoint_url = {aws.url}") == "local us-east-1"


def test_download_with_invalid_profile_names_profile_in_error(fetch_identity, monkeypatch, tmp_path):
    write_sso_token(tmp_path, "2001-01-01T00:00:00Z")
    monkeypatch.setenv("AWS_PROFILE", "lab")
    with pytest.raises(StorageError, match=r"profile \(lab\) could not be found"):
        fetch_identity()
    with pytest.raises(StorageError, match=r"profile 'lab'.*expired.*aws sso login"):
        fetch_identity(f"[profile lab]\n{SSO_CONFIG}")


def test_download_after_expired_token_error_reloads_credentials(fetch_identity):
    with pytest.raises(StorageError, match=r"ExpiredToken.*Log in again"):
        fetch_identity(f"[default]\n{KEYS_CONFIG.format('expired')}")
    assert fetch_identity(f"[default]\n{KEYS_CONFIG.format('renewed')}") == "renewed us-east-1"


@pytest.mark.parametrize("region_variables", [{}, {"AWS_REGION": "us-west-2"}], ids=["no region", "another region"])
def test_download_discovers_bucket_region_once(fetch_identity, aws, monkeypatch, region_variables):
    aws.region = "eu-north-1"
    for name, value in {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "s", **region_variables}.items():
        monkeypatch.setenv(name, value)
    assert fetch_identity() == fetch_identity() == "key eu-north-1"
    assert aws.paths.count("/bucket") == 1


def test_download_without_keys_queries_metadata_service_unless_disabled(fetch_identity, aws, monkeypatch):
    assert fetch_identity() == "instance us-east-1"
    aws.paths.clear()
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with pytest.raises(StorageError, match="no AWS credentials were found"):
        fetch_identity()
    assert aws.paths == []
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    assert fetch_identity() == "anonymous "


@pytest.mark.parametrize("variable", ["AWS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_download_trusts_ca_bundle_in_environment(fetch_identity, tls_aws, monkeypatch, variable):
    for name, value in {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "s", variable: tls_aws.ca_bundle}.items():
        monkeypatch.setenv(name, value)
    if variable == "SSL_CERT_FILE":  # Region discovery does not read it.
        monkeypatch.setenv("AWS_REGION", tls_aws.region)
    assert fetch_identity() == "key eu-north-1"


def test_download_trusts_ca_bundle_of_profile(fetch_identity, tls_aws):
    config = f"[default]\n{KEYS_CONFIG.format('key')}\nca_bundle = {tls_aws.ca_bundle}"
    assert fetch_identity(config) == "key eu-north-1"


@pytest.mark.parametrize("content", [None, "not PEM"], ids=["missing", "malformed"])
def test_download_with_invalid_ca_bundle_names_file(fetch_identity, tls_aws, monkeypatch, tmp_path, content):
    if content:
        (tmp_path / "bundle.pem").write_text(content)
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "bundle.pem"))
    with pytest.raises(StorageError, match=r"cannot load .*bundle\.pem, from AWS_CA_BUNDLE"):
        fetch_identity(f"[default]\n{KEYS_CONFIG.format('key')}")


def test_download_with_tls_failure_reports_cause(fetch_identity, aws, tls_aws, monkeypatch):
    config = f"[default]\n{KEYS_CONFIG.format('key')}"
    with pytest.raises(StorageError, match=r"InvalidCertificate: UnknownIssuer.*AWS_CA_BUNDLE"):
        fetch_identity(config)
    monkeypatch.setenv("AWS_CA_BUNDLE", tls_aws.ca_bundle)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", tls_aws.url.replace("127.0.0.1", "localhost"))
    with pytest.raises(StorageError, match="InvalidCertificate: NotValidForName"):
        fetch_identity(config)
