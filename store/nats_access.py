"""How to reach NATS: its servers, the credentials and TLS. No error shows a secret."""

import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from store.errors import Misconfigured

PREFIX = "TIDEMARK_NATS_"


class NatsAccess:
    """The servers, credentials and TLS context for NATS, from its URLs and the environment."""

    def __init__(self, urls: str, environment: Mapping[str, str]) -> None:
        parts = [_parse(url.strip()) for url in urls.split(",")]
        self._given = {
            name: value
            for name in ("USER", "PASSWORD", "TOKEN", "CA", "CERT", "KEY")
            # A Secret that was made from a file often ends in a newline.
            if (value := environment.get(PREFIX + name, "").rstrip("\r\n"))
        }
        self.servers = [_address(each) for each in parts]
        self._credentials = self._named_credentials() or _credentials_in(parts)
        self._tls: ssl.SSLContext | None = None
        if any(each.scheme == "tls" for each in parts) or {"CA", "CERT", "KEY"} & set(self._given):
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._load(self._tls)

    @property
    def options(self) -> dict[str, Any]:
        """The arguments for the client's `connect`."""
        return {"servers": self.servers, "tls": self._tls, **self._credentials}

    def reload(self) -> None:
        """Certificates rotate, and the client keeps one context for all of its attempts."""
        if self._tls:
            with suppress(Misconfigured):
                self._load(self._tls)

    def _named_credentials(self) -> dict[str, str]:
        named = {name.lower(): self._given.get(name) for name in ("USER", "PASSWORD", "TOKEN")}
        found = {name: value for name, value in named.items() if value}
        if set(found) not in (set(), {"user", "password"}, {"token"}):
            raise Misconfigured(
                f"Set both {PREFIX}USER and {PREFIX}PASSWORD, or else only {PREFIX}TOKEN."
            )
        return found

    def _load(self, context: ssl.SSLContext) -> None:
        authority, certificate, key = map(self._given.get, ("CA", "CERT", "KEY"))
        if key and not certificate:
            raise Misconfigured(f"{PREFIX}KEY is set, so set {PREFIX}CERT too.")
        names = "CA"
        try:
            if authority:
                context.load_verify_locations(authority)
            else:
                context.load_default_certs()
            names = f"CERT and {PREFIX}KEY"
            if certificate:
                # With no password given, OpenSSL would ask the terminal for one.
                context.load_cert_chain(certificate, key, password="")
        except OSError as error:
            raise Misconfigured(
                f"{PREFIX}{names} cannot be used: {error.strerror}. "
                "Give the path of a PEM file that can be read, with no passphrase."
            ) from None


def _parse(url: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"nats://{url}")
        is_plain = parts.path in ("", "/") and not (parts.query or parts.fragment)
        is_host = re.fullmatch(r"[\w.:-]+", parts.hostname or "")
        if parts.scheme in ("nats", "tls") and is_plain and is_host and parts.port != 0:
            return parts
    raise Misconfigured(
        "The NATS URL is not valid. Write it as nats://host:4222, or tls://..., "
        "with any password percent-encoded."
    )


def _address(url: SplitResult) -> str:
    host = url.netloc.rpartition("@")[2]
    return f"{url.scheme}://{host}" if url.port else f"{url.scheme}://{host.rstrip(':')}:4222"


def _credentials_in(urls: list[SplitResult]) -> dict[str, str]:
    """The first URL with credentials serves for every server. The client would not decode them."""
    for url in urls:
        if url.username and url.password is not None:
            return {"user": unquote(url.username), "password": unquote(url.password)}
        if url.username:
            return {"token": unquote(url.username)}
    return {}
