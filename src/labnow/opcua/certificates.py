"""The client's own certificate, and the pin on a server's."""

import re
import socket
from dataclasses import dataclass
from pathlib import Path

from asyncua.crypto import cert_gen
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID
from filelock import FileLock

from flows.adapters.files import write_atomically
from flows.workspace.paths import Workspace
from pipeline.errors import InputError, describe_error

VALID_DAYS = 3650  # A renewed certificate must be trusted anew on every server, so it is never renewed by itself.


@dataclass(frozen=True)
class Identity:
    certificate_file: Path
    key_file: Path

    def read_application_uri(self) -> str:
        """A server refuses a session whose URI differs from the one in the certificate."""
        try:
            names = read_certificate(self.certificate_file).extensions.get_extension_for_class(
                x509.SubjectAlternativeName
            )
            return names.value.get_values_for_type(x509.UniformResourceIdentifier)[0]
        except x509.ExtensionNotFound, IndexError:
            raise InputError(f"{self.certificate_file} has no URI among its subject alternative names.") from None


def load_client_identity(workspace: Workspace) -> Identity:
    return load_identity(workspace.local_directory / "opcua", "client")


def load_identity(directory: Path, name: str) -> Identity:
    """Generate a key and a self-signed certificate, unless both exist."""
    identity, host = Identity(directory / f"{name}.der", directory / f"{name}-key.pem"), socket.gethostname()
    with FileLock(directory / f"{name}.lock"):
        if not (identity.certificate_file.exists() and identity.key_file.exists()):
            key, host = cert_gen.generate_private_key(), host.encode("idna").decode()
            certificate = cert_gen.generate_self_signed_app_certificate(
                key,
                f"labnow {name} on {host}"[:64],
                {"organizationName": "labnow"},
                [x509.UniformResourceIdentifier(f"urn:{host}:labnow:{name}"), x509.DNSName(host)],
                [ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH],
                VALID_DAYS,
            )
            identity.certificate_file.unlink(missing_ok=True)  # A crash must not pair it with the new key.
            write_atomically(identity.key_file, cert_gen.dump_private_key_as_pem(key), 0o600)
            write_atomically(identity.certificate_file, certificate.public_bytes(Encoding.DER))
    return identity


def read_certificate(file: Path) -> x509.Certificate:
    content = file.read_bytes()
    try:
        return x509.load_pem_x509_certificate(content) if b"-----BEGIN" in content else parse_certificate(content)
    except ValueError:
        raise InputError(f"{file} is no certificate in the DER or PEM format.") from None


def parse_certificate(chain: bytes) -> x509.Certificate:
    """A server may append its issuers' certificates. Bytes 2 and 3 of DER hold the length of the first."""
    return x509.load_der_x509_certificate(chain[: 4 + int.from_bytes(chain[2:4])])


def format_fingerprint(certificate: x509.Certificate) -> str:
    return certificate.fingerprint(hashes.SHA256()).hex()


def read_pinned_fingerprint(workspace: Workspace, pin: str) -> str:
    """`pin` is the setting `server_certificate`: a SHA-256 fingerprint, or a path from the workspace's root."""
    if re.fullmatch(r"[0-9a-f]{64}", digits := re.sub(r"[: ]", "", pin.lower())):
        return digits
    try:
        return format_fingerprint(read_certificate(workspace.root / pin))
    except OSError as error:
        raise InputError(
            f"`server_certificate` is neither a SHA-256 fingerprint of 64 digits nor a file. {describe_error(error)}"
        ) from None


def describe_certificate(certificate: x509.Certificate) -> list[str]:
    """Servers display the SHA-1 thumbprint, so a person needs that to compare."""
    return [
        f"Subject: {certificate.subject.rfc4514_string()}",
        f"Valid: {certificate.not_valid_before_utc:%Y-%m-%d} to {certificate.not_valid_after_utc:%Y-%m-%d}",
        f"SHA-1 thumbprint: {certificate.fingerprint(hashes.SHA1()).hex()}",
        f"SHA-256 fingerprint: {format_fingerprint(certificate)}",
    ]
