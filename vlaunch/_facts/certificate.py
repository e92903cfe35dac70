"""Whether the server's certificate loads. vLLM finds that out last of all, once the model is loaded."""

import os
from typing import NamedTuple

from vlaunch._command import Launch
from vlaunch._facts.parser import serves_http

# The second is for a key of another algorithm.
_MISMATCHES = ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED")


class CertificateFault(NamedTuple):
    reason: str
    is_certain: bool
    """Otherwise vLLM's OpenSSL may read what ours cannot."""


def certificate_fault(launch: Launch) -> CertificateFault | None:
    certificate, key = (launch.command.get(flag) for flag in ("--ssl-certfile", "--ssl-keyfile"))
    # A missing file has its own finding, and a pipe can be read only once.
    if not (certificate and serves_http(launch) and all(map(os.path.isfile, (certificate, key or certificate)))):
        return None
    import ssl

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key or None, password="")
    except ssl.SSLError as error:
        if error.reason in _MISMATCHES:
            return CertificateFault("the key belongs to another certificate", True)
        return CertificateFault(error.reason or "no PEM certificate with a key that needs no password is there", False)
    except OSError as error:
        return CertificateFault(error.strerror or str(error), isinstance(error, PermissionError))
    return None
