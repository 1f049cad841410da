"""A real, throwaway control plane on 127.0.0.1, with no containers and no kubelets."""

import base64
import http.client
import json
import secrets
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from services.sandbox.processes import HOST, Processes, free_ports
from services.sandbox.tools import find_tool

PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager")
CONTROLLERS = (
    "deployment,replicaset,disruption,daemonset,podgc,statefulset,horizontalpodautoscaling,"
    "resourceclaim-controller"
)


@contextmanager
def control_plane(
    *,
    schedules: bool = True,
    feature_gates: str = "",
    runtime_config: str = "",
    hpa_sync_s: int = 2,
    controllers: str = CONTROLLERS,
) -> Iterator[Path]:
    """Yields an administrator's kubeconfig. A management cluster has no use for `schedules`."""
    with Processes() as processes:
        etcd, apiserver, scheduler, controller_manager = map(find_tool, PROGRAMS)
        client_port, peer_port, port = free_ports(3)
        token = secrets.token_hex(16)
        processes.start("etcd", [etcd, *_etcd_flags(client_port, peer_port)])
        _write_credentials(processes.folder, token)
        features = f"--feature-gates={feature_gates}", f"--runtime-config={runtime_config}"
        server = processes.start(
            "kube-apiserver", [apiserver, *_api_flags(client_port, port), *features]
        )
        # Each probe costs the API server a TLS handshake and all its health checks.
        server.wait_until(lambda: _answers(port, token, "/readyz"), every_s=0.3)
        server.wait_until(lambda: _answers(port, token, "/api/v1/namespaces/default"))
        kubeconfig = _write_kubeconfig(processes.folder, port, token)
        if schedules:
            flags = [
                f"--kubeconfig={kubeconfig}",
                "--leader-elect=false",
                "--secure-port=0",
                "--kube-api-qps=500",
                "--kube-api-burst=1000",
            ]
            processes.start("kube-scheduler", [scheduler, *flags])
            processes.start(
                "kube-controller-manager",
                [
                    controller_manager,
                    *flags,
                    f"--controllers={controllers}",
                    *_hpa_flags(hpa_sync_s),
                ],
            )
        yield kubeconfig


def serving_certificate(kubeconfig: Path) -> tuple[Path, Path]:
    """The API server's certificate and key, which an aggregated API on this host can borrow."""
    folder = kubeconfig.parent / "certificates"
    return folder / "apiserver.crt", folder / "apiserver.key"


def _hpa_flags(sync_s: int) -> list[str]:
    return [
        f"--horizontal-pod-autoscaler-sync-period={sync_s}s",
        f"--horizontal-pod-autoscaler-downscale-stabilization={sync_s}s",
    ]


def _etcd_flags(client_port: int, peer_port: int) -> list[str]:
    return [
        "--data-dir=etcd",
        f"--listen-client-urls=http://{HOST}:{client_port}",
        f"--advertise-client-urls=http://{HOST}:{client_port}",
        f"--listen-peer-urls=http://{HOST}:{peer_port}",
        f"--initial-advertise-peer-urls=http://{HOST}:{peer_port}",
        f"--initial-cluster=default=http://{HOST}:{peer_port}",
        "--unsafe-no-fsync",
        "--log-level=warn",
    ]


def _api_flags(etcd_port: int, port: int) -> list[str]:
    return [
        f"--etcd-servers=http://{HOST}:{etcd_port}",
        "--cert-dir=certificates",
        f"--bind-address={HOST}",
        f"--advertise-address={HOST}",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-key-file=signing.key",
        "--service-account-signing-key-file=signing.key",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
    ]


def _write_credentials(folder: Path, token: str) -> None:
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    # A P-256 private key is just a random number in a fixed frame (RFC 5915), so needs no OpenSSL.
    scalar = b"\x01" + secrets.token_bytes(31)
    key = bytes.fromhex("30310201010420") + scalar + bytes.fromhex("a00a06082a8648ce3d030107")
    body = base64.encodebytes(key).decode()
    label = "EC PRIVATE KEY"
    (folder / "signing.key").write_text(f"-----BEGIN {label}-----\n{body}-----END {label}-----\n")


def _write_kubeconfig(folder: Path, port: int, token: str) -> Path:
    server = {"server": f"https://{HOST}:{port}", "insecure-skip-tls-verify": True}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sandbox", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "admin"}}],
        "current-context": "sandbox",
    }
    path = folder / "kubeconfig"
    path.write_text(json.dumps(config, indent=2))
    return path


def _answers(port: int, token: str, path: str) -> bool:
    # The server signs its own certificate as it starts.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    with closing(http.client.HTTPSConnection(HOST, port, timeout=2, context=context)) as connection:
        try:
            connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
