"""Loading and renewing credentials, against a mock API server."""

import json
import ssl
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from dunnage.errors import BackendUnavailable
from dunnage_kubernetes.api import ApiClient
from dunnage_kubernetes.backend import KubernetesBackend
from dunnage_kubernetes.settings import Settings
from tests.support.web import Handler, serve_http

EXEC_API_VERSION = "client.authentication.k8s.io/v1"


class ApiServer(Handler):
    """Accepts the server's `identity` as a bearer token, or as the common name of a client certificate."""

    def do_GET(self):
        subject = (self.connection.getpeercert() or {}).get("subject")
        identity = subject[0][0][1] if subject else self.headers.get("Authorization", "").removeprefix("Bearer ")
        version = json.dumps({"gitVersion": "v1.34.0", "minor": "34"}).encode()
        self.send_reply(200 if identity == self.server.identity else 401, version)


def create_certificate(directory, name, *arguments):
    command = ["openssl", "req", "-x509", "-config", "/dev/null", "-nodes"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
    subprocess.run([*command, *(arguments or ("-CA", "ca.pem", "-CAkey", "ca.key"))], cwd=directory, check=True)


@pytest.fixture
def server(tmp_path):
    """A server whose certificates fail strict X.509 verification."""
    create_certificate(tmp_path, "ca", "-addext", "basicConstraints=CA:true")
    create_certificate(tmp_path, "api", "-addext", "subjectAltName=IP:127.0.0.1", "-CA", "ca.pem", "-CAkey", "ca.key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "api.pem", tmp_path / "api.key")
    context.load_verify_locations(tmp_path / "ca.pem")
    context.verify_mode = ssl.CERT_OPTIONAL
    with serve_http(ApiServer, context) as server:
        server.identity = "known"
        yield server


@pytest.fixture
def write_kubeconfig(server, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def write_kubeconfig(user, ca_file="ca.pem", server_url=server.url):
        cluster = {"server": server_url, "certificate-authority": ca_file}
        config = {
            "clusters": [{"name": "c", "cluster": {name: value for name, value in cluster.items() if value}}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "test",
        }
        (tmp_path / "config").write_text(json.dumps(config))

    return write_kubeconfig


@pytest.fixture
def connect_backend(write_kubeconfig):
    def connect_backend(user, ca_file="ca.pem"):
        write_kubeconfig(user, ca_file)
        with closing(KubernetesBackend()) as backend:
            return backend.describe()

    return connect_backend


@pytest.fixture
def set_plugin_status(write_kubeconfig, tmp_path):
    """Return a function that sets what the credential plugin prints. With no fields, the plugin fails."""
    script = f"echo run >> {tmp_path}/plugin-runs; cat {tmp_path}/credential"

    def set_plugin_status(**status):
        write_kubeconfig({"exec": {"apiVersion": EXEC_API_VERSION, "command": "sh", "args": ["-c", script]}})
        credential = {"apiVersion": EXEC_API_VERSION, "kind": "ExecCredential", "status": status}
        (tmp_path / "credential").write_text(json.dumps(credential) if status else "")

    return set_plugin_status


def fetch_version(api, timeout=30):
    return api.call_with_retries(lambda: api.send_request("GET", "/version"), timeout=timeout)["gitVersion"]


@pytest.mark.parametrize("source", ["token", "token file", "plugin token", "plugin certificate"])
def test_rejected_credentials_are_reloaded(server, write_kubeconfig, set_plugin_status, tmp_path, source):
    def rotate_credentials(identity):
        server.identity = identity
        if source == "token":
            write_kubeconfig({"token": identity})
        elif source == "token file":
            (tmp_path / "token").write_text(f"{identity}\n")
            write_kubeconfig({"tokenFile": "token"})
        elif source == "plugin token":
            set_plugin_status(token=identity)
        else:
            create_certificate(tmp_path, identity)
            certificate, key = ((tmp_path / f"{identity}.{suffix}").read_text() for suffix in ("pem", "key"))
            set_plugin_status(clientCertificateData=certificate, clientKeyData=key)

    rotate_credentials("first")
    with closing(ApiClient(Settings.load())) as api:
        assert fetch_version(api) == "v1.34.0"
        rotate_credentials("second")
        assert fetch_version(api) == "v1.34.0"


def test_failing_plugin_is_an_error_only_once_token_is_rejected(server, set_plugin_status, tmp_path, monkeypatch):
    start_time = time.time()
    set_plugin_status(token="known", expirationTimestamp=datetime.fromtimestamp(start_time + 240, UTC).isoformat())
    with closing(ApiClient(Settings.load())) as api:
        set_plugin_status()
        for elapsed_seconds, expected_run_count in ((0, 1), (200, 2), (200, 2)):
            monkeypatch.setattr(time, "time", lambda seconds=elapsed_seconds: start_time + seconds)
            assert fetch_version(api) == "v1.34.0"
            assert (tmp_path / "plugin-runs").read_text().count("run") == expected_run_count
        server.identity = "second"
        with pytest.raises(BackendUnavailable, match=r"401.*credential plugin sh failed"):
            fetch_version(api, timeout=0)
        set_plugin_status(token="second")
        assert fetch_version(api) == "v1.34.0"


def test_credentials_of_another_server_are_not_sent(server, write_kubeconfig):
    write_kubeconfig({"token": "expired"})
    with closing(ApiClient(Settings.load())) as api:
        write_kubeconfig({"token": "known"}, server_url="https://127.0.0.1:1")
        with pytest.raises(BackendUnavailable, match="no longer refers to"):
            fetch_version(api, timeout=0.01)


def test_tls_with_legacy_certificate_trusts_only_configured_ca(connect_backend, monkeypatch):
    monkeypatch.setattr("dunnage_kubernetes.backend._VERSION_RETRY_TIMEOUT_SECONDS", 0)
    assert "v1.34.0" in connect_backend({"token": "known"})
    with pytest.raises(BackendUnavailable, match="CERTIFICATE_VERIFY_FAILED"):
        connect_backend({"token": "known"}, ca_file=None)


@pytest.mark.parametrize(("current_contexts", "expected"), [(["a", "b"], "a"), (["", "b", "c"], "b"), (["a", ""], "a")])
def test_current_context_is_from_first_kubeconfig_that_sets_one(tmp_path, monkeypatch, current_contexts, expected):
    paths = [tmp_path / str(index) for index in range(len(current_contexts))]
    for path, name in zip(paths, current_contexts, strict=True):
        config = {
            "clusters": [{"name": "c", "cluster": {"server": "http://127.0.0.1:1"}}],
            "contexts": [{"name": name, "context": {"cluster": "c", "namespace": name}}],
            "current-context": name,
        }
        path.write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", ":".join(map(str, paths)))
    monkeypatch.delenv("DUNNAGE_KUBERNETES_NAMESPACE", raising=False)
    assert Settings.load().namespace == expected


def test_credential_plugin_supplies_token_or_is_named_in_error(connect_backend):
    version = EXEC_API_VERSION
    credential = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "known"}})

    def make_exec_user(command, *arguments):
        return {"exec": {"apiVersion": version, "command": command, "args": arguments, "installHint": "Get\nit."}}

    assert "v1.34.0" in connect_backend(make_exec_user(sys.executable, "-c", f"print({credential!r})"))
    with pytest.raises(BackendUnavailable, match=r"credential plugin absent-plugin is not installed.*Get it\."):
        connect_backend(make_exec_user("absent-plugin"))
    with pytest.raises(BackendUnavailable, match="credential plugin false failed"):
        connect_backend(make_exec_user("false"))


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"as-groups": ["viewers"]}, "require `as`"),
        ({"as-uid": "1"}, "require `as`"),
        ({"as-user-extra": {"scope": []}}, "require `as`"),
        ({"as": 0}, "as must be a string"),
        ({"as": " "}, "as must be a string"),
        ({"as": "viewer\n"}, "as must be a string"),
        ({"as": "viewer", "as-groups": "viewers"}, "as-groups must be a list"),
        ({"as": "viewer", "as-user-extra": ["scope"]}, "as-user-extra must be a mapping"),
        ({"as": "viewer", "as-user-extra": {"scope": "read"}}, "must be a list"),
    ],
)
def test_invalid_impersonation_field_raises_backend_unavailable(connect_backend, fields, expected_message):
    with pytest.raises(BackendUnavailable, match=expected_message):
        connect_backend({"token": "known", **fields})
