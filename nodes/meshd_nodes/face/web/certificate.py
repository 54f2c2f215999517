"""The page's TLS certificate: the owner's, or one made here and kept."""

import ipaddress
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Final, NoReturn

from attrs import frozen
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from meshd_nodes.home import replace_file
from meshd_nodes.mesh.transport.addresses import is_ip
from meshd_nodes.settings.reader import read_bytes
from meshd_protocol.errors import Code, MeshError

_LIFE: Final = timedelta(days=820)  # Apple's systems take no more than 825.


@frozen
class Certificate:
    context: ssl.SSLContext
    fingerprint: str
    names: list[str]


def load(path: str, key: str | None = None) -> Certificate:
    """Read a PEM certificate and its key, which may be in the same file."""

    def no_password() -> NoReturn:
        raise ValueError("the key has a password")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    pem = read_bytes(path, Code.BAD_CONFIG)
    if key:
        read_bytes(key, Code.BAD_CONFIG)  # OpenSSL would wait for a pipe.
    try:
        context.load_cert_chain(path, key, no_password)
        certificate = x509.load_pem_x509_certificate(pem or b"")
    except (OSError, ValueError) as error:
        raise MeshError(
            Code.BAD_CONFIG,
            f"Cannot use the certificate {path}: {error}. Give --cert a PEM certificate, and "
            "--key its PEM key, without a password.",
        ) from None
    names = []
    with suppress(x509.ExtensionNotFound):
        named = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        names = [name for name in named.get_values_for_type(x509.DNSName) if "*" not in name]
    return Certificate(context, certificate.fingerprint(hashes.SHA256()).hex(":").upper(), names)


def generated(path: str, hosts: list[str]) -> Certificate:
    """The self-signed certificate at `path`, made anew if there is no valid one.

    It is kept when addresses change, since people know it by its fingerprint.
    """
    with suppress(FileNotFoundError, ValueError):
        kept = x509.load_pem_x509_certificate(Path(path).read_bytes())
        if kept.not_valid_before_utc <= datetime.now(UTC) < kept.not_valid_after_utc:
            return load(path)
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "meshd web")])
    names = (
        x509.IPAddress(ipaddress.ip_address(h)) if is_ip(h) else x509.DNSName(h) for h in hosts
    )
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=2))  # The browser's clock may be behind.
        .not_valid_after(now + _LIFE)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    replace_file(path, certificate.public_bytes(pem) + secret)
    return load(path)
