"""Who may call, and as which tenant."""

import hashlib
import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from service.api.settings import ApiSettings
from service.contract.problem import ProblemError
from service.process.machine import is_loopback

DEFAULT_TENANT = "default"


def identify(settings: ApiSettings, path: str, headers: Headers) -> str | None:
    """The caller's tenant; None on an open route of a service that has keys."""
    if not settings.api_keys:
        _refuse_web_pages(settings, headers)
        return DEFAULT_TENANT
    if not path.startswith("/v1"):
        return None
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    offered, tenant = _digest(secret.strip()), None
    for known, name in settings.api_keys.items():
        if hmac.compare_digest(offered, _digest(known)):  # Digests hide even a key's length.
            tenant = name
    if tenant is None or scheme.lower() != "bearer":
        raise ProblemError("unauthorized", "Send a valid key as `Authorization: Bearer KEY`.", 401)
    return tenant


def _refuse_web_pages(settings: ApiSettings, headers: Headers) -> None:
    """Without keys, any page in a browser that can reach the service could otherwise drive it."""
    host = headers.get("host", "localhost").lower()
    if settings.allowed_hosts is not None:
        name = _host_name(host)
        if not (is_loopback(name) or name in settings.allowed_hosts):
            raise ProblemError(
                "foreign_host",
                "The service does not answer to this Host name. "
                "Start it with --api-keys, or add the name to --allowed-hosts.",
                403,
            )
    origin = headers.get("origin")
    if origin is not None and origin.lower().partition("://")[2] != host:
        raise ProblemError(
            "foreign_origin", "Pages of another origin may not call a service without keys.", 403
        )


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
