"""Set up a client's encryption and user from the settings."""

import asyncio
import os

from asyncua import Client, ua
from asyncua.crypto import security_policies
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from flows.workspace.paths import Workspace
from labnow.opcua.certificates import (
    format_fingerprint,
    load_client_identity,
    parse_certificate,
    read_pinned_fingerprint,
)
from pipeline.errors import InputError
from pipeline.settings.opcua import ServerSettings

# Strongest first. Basic128Rsa15 and Basic256 rest on SHA-1, and the standard has deprecated them.
POLICIES = (
    security_policies.SecurityPolicyAes256Sha256RsaPss,
    security_policies.SecurityPolicyBasic256Sha256,
    security_policies.SecurityPolicyAes128Sha256RsaOaep,
)
MODES = {"sign-and-encrypt": ua.MessageSecurityMode.SignAndEncrypt, "sign": ua.MessageSecurityMode.Sign}


async def fetch_server_certificate(
    server: ServerSettings,
) -> tuple[x509.Certificate, type[security_policies.SecurityPolicy]]:
    """Return it with the strongest policy. The response is not authenticated, so compare it with the pin."""
    endpoints = await Client(server.url, server.timeout).connect_and_get_server_endpoints()
    for policy in POLICIES:
        for endpoint in endpoints:
            is_match = (endpoint.SecurityMode, endpoint.SecurityPolicyUri) == (MODES[server.security], policy.URI)
            if is_match and endpoint.ServerCertificate:
                return parse_certificate(endpoint.ServerCertificate), policy
    offers = {
        f"{each.SecurityMode.name.rstrip('_')}/{str(each.SecurityPolicyUri).split('#')[-1]}" for each in endpoints
    }
    raise InputError(
        f"The OPC UA server {server.url} has no endpoint for `security: {server.security}` with a current policy. "
        f"It offers {', '.join(sorted(offers)) or 'none'}. To connect unprotected, state `security: none`."
    )


async def configure_security(client: Client, workspace: Workspace, server: ServerSettings) -> None:
    if server.user and server.password_from:
        if not (password := os.environ.get(server.password_from)):
            raise InputError(f"Set the environment variable {server.password_from} to the password of {server.user}.")
        client.set_user(server.user)
        client.set_password(password)
    if server.security == "none":
        return
    identity = await asyncio.to_thread(load_client_identity, workspace)
    certificate, policy = await fetch_server_certificate(server)
    fingerprint = format_fingerprint(certificate)
    if not server.server_certificate or fingerprint != read_pinned_fingerprint(workspace, server.server_certificate):
        cause = "differs from `server_certificate`" if server.server_certificate else "is not pinned"
        raise InputError(
            f"The certificate of the OPC UA server {server.url} {cause}, so it is not trusted. "
            "`labnow opcua certificates` shows it, and how to pin it."
        )
    client.application_uri = identity.read_application_uri()
    await client.set_security(
        policy,
        identity.certificate_file,
        identity.key_file,
        server_certificate=certificate.public_bytes(Encoding.DER),
        mode=MODES[server.security],
    )
