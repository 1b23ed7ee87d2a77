"""Ports on loopback, certificates, and clients for the daemon's TCP listeners."""

import contextlib
import http.client
import socket
import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import grpc
from demo.daemon import TIMEOUT

from harness.rpc import Rpc

LOOPBACK = "127.0.0.1"


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def connect(port: int) -> socket.socket:
    return socket.create_connection((LOOPBACK, port), TIMEOUT)


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


@dataclass(frozen=True)
class Identity:
    """A certificate for loopback, with its key."""

    certificate: Path
    key: Path

    @classmethod
    def make(
        cls, folder: Path, name: str, issuer: "Identity | None" = None, algorithm: str = "ec"
    ) -> Self:
        made = cls(folder / f"{name}.crt", folder / f"{name}.key")
        command = ["openssl", "req", "-x509", "-noenc", "-days", "2", "-subj", f"/CN={name}"]
        command += ["-newkey", algorithm]
        if algorithm == "ec":
            command += ["-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-out", str(made.certificate), "-keyout", str(made.key)]
        if issuer:
            command += ["-CA", str(issuer.certificate), "-CAkey", str(issuer.key)]
            command += ["-addext", f"subjectAltName=IP:{LOOPBACK}"]
            command += ["-addext", "basicConstraints=CA:FALSE"]
        subprocess.run(command, check=True, capture_output=True, timeout=TIMEOUT)
        return made


def table(name: str, port: int, own: Identity | None = None, ca: Identity | None = None) -> str:
    """The [grpc] or [metrics] table of a configuration file."""
    text = f'[{name}]\nlisten = "{LOOPBACK}:{port}"\n'
    if own:
        text += f'tls_certificate = "{own.certificate}"\ntls_key = "{own.key}"\n'
    if ca:
        text += f'tls_client_ca = "{ca.certificate}"\n'
    return text


class TcpRpc(Rpc):
    """Speaks TLS if it is given a CA to trust."""

    def __init__(self, port: int, ca: Identity | None = None, own: Identity | None = None) -> None:
        tls = None
        if ca:
            shown = [own.key.read_bytes(), own.certificate.read_bytes()] if own else []
            tls = grpc.ssl_channel_credentials(ca.certificate.read_bytes(), *shown)
        super().__init__(f"{LOOPBACK}:{port}", tls=tls)


def client_context(ca: Identity, own: Identity | None = None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(ca.certificate)
    if own:
        context.load_cert_chain(own.certificate, own.key)
    return context


def get(
    port: int, path: str, ca: Identity | None = None, own: Identity | None = None
) -> tuple[int, str]:
    """The status and the body of a page."""
    connection = (
        http.client.HTTPSConnection(
            LOOPBACK, port, timeout=TIMEOUT, context=client_context(ca, own)
        )
        if ca
        else http.client.HTTPConnection(LOOPBACK, port, timeout=TIMEOUT)
    )
    with contextlib.closing(connection):
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
