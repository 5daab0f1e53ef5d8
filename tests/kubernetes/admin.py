"""An admin client that is independent of the plugin, and a proxy that injects faults into the plugin's requests."""

import json
import os
import re
import selectors
import socket
import ssl
import threading
from contextlib import suppress

import urllib3

from tests.support import wait_until

API_ADDRESS = ("10.96.0.1", 443)
_API_PREFIXES = {
    "jobs": "apis/batch/v1",
    "roles": "apis/rbac.authorization.k8s.io/v1",
    "rolebindings": "apis/rbac.authorization.k8s.io/v1",
}


class Namespace:
    """Creates a namespace, and accesses it with the cluster administrator's credentials."""

    def __init__(self, node):
        self.name = f"test-{os.urandom(4).hex()}"
        self.tls_context = ssl.create_default_context(cafile=node.state_dir / "cert.pem")
        self.tls_context.load_cert_chain(node.state_dir / "cert.pem", node.state_dir / "key.pem")
        self._ca_path = str(node.state_dir / "cert.pem")
        self._pool = urllib3.HTTPSConnectionPool(*API_ADDRESS, ssl_context=self.tls_context, maxsize=8)
        self.send_request("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})
        wait_until(lambda: self.list_objects("serviceaccounts") and self.list_objects("configmaps"))

    def send_request(self, method, path, body=None):
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        response = self._pool.request(
            method, path, body=body and json.dumps(body), headers={"Content-Type": content_type}
        )
        assert response.status < 300, response.data
        return response.json()

    def build_path(self, resource):
        return f"/{_API_PREFIXES.get(resource, 'api/v1')}/namespaces/{self.name}/{resource}"

    def create_object(self, resource, name, **fields):
        return self.send_request("POST", self.build_path(resource), {"metadata": {"name": name}, **fields})

    def list_objects(self, resource):
        return self.send_request("GET", self.build_path(resource))["items"]

    def delete_object(self, resource, name, **options):
        self.send_request(
            "DELETE", f"{self.build_path(resource)}/{name}", {"propagationPolicy": "Background", **options}
        )

    def create_service_account(self, name, rules):
        """Create a service account that is bound to the RBAC `rules`, and return its token."""
        self.create_object("serviceaccounts", name)
        self.create_object("roles", name, rules=rules)
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": self.name}]
        self.create_object("rolebindings", name, subjects=subjects, roleRef={"kind": "Role", "name": name})
        token_path = f"{self.build_path('serviceaccounts')}/{name}/token"
        return self.send_request("POST", token_path, {"spec": {}})["status"]["token"]

    def make_kubeconfig(self, server=f"https://{API_ADDRESS[0]}", **user):
        return json.dumps(
            {
                "clusters": [{"name": "c", "cluster": {"server": server, "certificate-authority": self._ca_path}}],
                "users": [{"name": "u", "user": user}],
                "contexts": [{"name": "test", "context": {"cluster": "c", "user": "u", "namespace": self.name}}],
                "current-context": "test",
            }
        )


class Proxy:
    """Forwards plain HTTP from a loopback port to the API server.

    `intercept` receives the method and target of each request. It may return a status and a body, which the proxy
    sends instead of forwarding the request. `drop_offsets` lists the values of `byte_count` at which the proxy drops
    all connections.
    """

    def __init__(self, tls_context):
        self.requests = []
        self.byte_count = 0
        self.drop_offsets = []
        self.intercept = lambda line: None
        self._tls_context = tls_context
        self._clients = set()
        self._server = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.url = f"http://127.0.0.1:{self._server.getsockname()[1]}"
        threading.Thread(target=self._accept_clients, daemon=True).start()

    def drop_connections(self):
        for client in self._clients.copy():
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()
        self.drop_connections()

    def _accept_clients(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve_client, args=[self._server.accept()[0]], daemon=True).start()

    def _serve_client(self, client):
        self._clients.add(client)
        with (
            suppress(OSError),
            client,
            self._tls_context.wrap_socket(
                socket.create_connection(API_ADDRESS), server_hostname=API_ADDRESS[0]
            ) as server,
            selectors.DefaultSelector() as selector,
        ):
            selector.register(client, selectors.EVENT_READ)
            selector.register(server, selectors.EVENT_READ)
            while all(self._relay_data(key.fileobj, client, server) for key, _ in selector.select()):
                pass
        self._clients.discard(client)

    def _relay_data(self, source, client, server):
        server.setblocking(source is not server)  # a TLS record may contain no application data
        try:
            data = source.recv(1 << 16)
        except ssl.SSLWantReadError:
            return True
        self.byte_count += len(data)
        if self.drop_offsets and self.byte_count > self.drop_offsets[0]:
            del self.drop_offsets[0]
            self.drop_connections()
        if source is client and (line := re.match(rb"([A-Z]+ /\S*) HTTP/1.1\r\n", data)):
            self.requests.append(line[1].decode())
            if response := self.intercept(line[1].decode()):
                status, body = response[0], json.dumps(response[1]) + "\n"
                headers = f"Retry-After: 1\r\nContent-Length: {len(body)}\r\nConnection: close"
                client.sendall(f"HTTP/1.1 {status} Fault\r\n{headers}\r\n\r\n{body}".encode())
                client.shutdown(socket.SHUT_WR)
                while client.recv(1 << 16):
                    pass
                return False
        (server if source is client else client).sendall(data)
        return bool(data)
