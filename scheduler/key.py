"""The key by which the extender and the kube-scheduler in its pod know each other.

Whoever can call bind can bind any waiting pod, and 127.0.0.1 is not private: a port-forward, an
injected sidecar and, with the host's network, the whole node reach it. So both ends of a TLS
connection must hold one self-signed key, which is made for the pod and never leaves it.
"""

import os
import ssl
from datetime import UTC, datetime
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from gpufence.core.errors import UserError

LOOPBACK = "127.0.0.1"


def make_key(path: Path) -> None:
    """A key that is already there stays, since an init container may be run twice."""
    if path.exists():
        return
    draft = path.with_name(f".{path.name}")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(_certificate_and_key())
        draft.rename(path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}", "Check --make-key.") from error


def server_context(path: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    context.num_tickets = 0  # kube-scheduler resumes no session.
    try:
        context.load_cert_chain(path, password="")
        context.load_verify_locations(path)
    except OSError as error:
        raise UserError(f"{path} holds no usable key", "Make one with --make-key.") from error
    return context


def _certificate_and_key() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "gpufence scheduler")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        # It ends with its pod, whatever the clock says.
        .not_valid_before(datetime(1970, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(9999, 12, 31, tzinfo=UTC))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(LOOPBACK))]), False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return certificate.public_bytes(Encoding.PEM) + private
