"""TLS: the server's certificate, and the certificate authorities that its clients trust."""

import functools
import os
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from .errors import CheckreinError

CA_VARIABLE = "CHECKREIN_CA_FILE"


@dataclass(frozen=True)
class Certificate:
    """The paths of the PEM files that hold a server's certificate chain and private key. One file may hold both."""

    chain_file: Path
    key_file: Path

    def server_context(self) -> ssl.SSLContext:
        """Return the TLS settings for serving this certificate. Raise CheckreinError if the files cannot be used."""

        def refuse_password() -> NoReturn:
            raise CheckreinError(f"The key in {self.key_file} has a password. Give a copy that has none.")

        for path in (self.chain_file, self.key_file):
            try:
                path.open("rb").close()
            except OSError as error:
                raise CheckreinError(f"The TLS file {path} cannot be read: {error.strerror}.") from error
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # An idle client would leave session tickets unread. If it is then killed, its system resets the connection,
        # which can discard the client's last request.
        context.num_tickets = 0
        try:
            context.load_cert_chain(self.chain_file, self.key_file, refuse_password)
        except ssl.SSLError as error:
            if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
                message = f"The key in {self.key_file} does not belong to the first certificate in {self.chain_file}."
            else:
                message = (
                    f"--tls-cert needs a PEM certificate, and --tls-key its PEM private key. {self.chain_file} and "
                    f"{self.key_file} cannot be used as those: {error.reason or error.strerror}."
                )
            raise CheckreinError(message) from error
        return context


def client_context() -> ssl.SSLContext:
    """Return the TLS settings for calling a checkrein server.

    The client trusts the system's certificate authorities, and also those in the file that CHECKREIN_CA_FILE names.
    """
    return _client_context(os.environ.get(CA_VARIABLE, "").strip(), os.environ.get("SSL_CERT_FILE"))


@functools.lru_cache(maxsize=4)  # reading the system's certificates is slow
def _client_context(ca_file: str, _system_file: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    try:
        if ca_file:
            context.load_verify_locations(Path(ca_file).expanduser())
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise CheckreinError(f"{CA_VARIABLE} names {ca_file}, which cannot be used: {cause}.") from error
    return context
