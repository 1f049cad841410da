"""Keeps other websites from reading the page, and text from the cluster from running in it."""

from collections.abc import Collection
from ipaddress import ip_address

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)


def check_host(allowed: Collection[str]) -> Middleware:
    """Stops DNS rebinding, by which a website points its own name at this address to read it."""
    names = {"localhost", *map(_host_of, allowed)}

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = _host_of(request.headers.get("Host", ""))
        if host not in names and not _is_address(host):
            raise web.HTTPForbidden(
                text="This page is not served under that name. Pass it with --allow-host."
            )
        return await handler(request)

    return middleware


def _host_of(header: str) -> str:
    host, colon, port = header.lower().rpartition(":")
    return host if colon and port.isdigit() else header.lower()


def _is_address(host: str) -> bool:
    try:
        ip_address(host.removeprefix("[").removesuffix("]"))
    except ValueError:
        return False
    return True
