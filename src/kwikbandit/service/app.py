"""From a request to its response: the key, limits, routing, and errors as statuses."""

import base64
import functools
import hmac
import logging
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import unquote

import msgspec

from kwikbandit.core.context import MAX_DEPTH
from kwikbandit.core.errors import InputError, ModelFileError
from kwikbandit.loop import UnavailableError, UnknownBanditError
from kwikbandit.service.backend import Backend
from kwikbandit.service.routing import Failure, Problem, RefusedError, Request, Response, Route, encode

MAX_BUFFERED = 512 << 20
"""Bytes of request bodies that one process works on at a time."""

log = logging.getLogger("kwikbandit")


class Call:
    """A request whose head has been read."""

    __slots__ = ("chunks", "keep_alive", "method", "parts", "query", "refusal", "route", "size")

    def __init__(
        self,
        method: bytes,
        route: Route | None = None,
        parts: dict[str, str] | None = None,
        query: bytes = b"",
        refusal: RefusedError | None = None,
    ) -> None:
        self.method, self.route, self.parts, self.query, self.refusal = method, route, parts, query, refusal
        self.chunks: list[bytes] = []
        self.size, self.keep_alive = 0, False

    def take(self, chunk: bytes) -> None:
        if self.refusal is None and self.route is not None and self.route.decode is not None:
            self.chunks.append(chunk)
            self.size += len(chunk)
            if self.size > self.route.max_body:
                self.chunks, self.refusal = [], _too_large(self.route)


class App:
    def __init__(self, backend: Backend, routes: Sequence[Route], key: str) -> None:
        self._backend, self._routes, self.meters = backend, routes, backend.meters
        self._key, self._bearer = key.encode(), f"Bearer {key}".encode()
        self._find = functools.lru_cache(maxsize=256)(self._match)
        self._buffered = 0

    def admit(self, method: bytes, target: bytes, headers: dict[bytes, bytes]) -> Call:
        """Judge a request by its head, so that the body of one without the key is never kept."""
        path, _, query = target.partition(b"?")
        route, parts, allowed = self._find(method, path)
        refusal = None
        if (route is None or route.needs_key) and not self._has_key(method, route, headers):
            refusal = _no_key(headers)
        elif route is None:
            refusal = _no_route(allowed)
        elif int(headers.get(b"content-length", 0)) > route.max_body:
            refusal = _too_large(route)
        elif self._buffered > MAX_BUFFERED:
            refusal = _as_refusal(UnavailableError("too many large requests are waiting; try again"), route)
        return Call(method, route, parts, query, refusal)

    async def respond(self, call: Call) -> Response:
        route = call.route
        self._buffered += call.size
        try:
            if call.refusal is not None or route is None:
                raise call.refusal or _no_route([])
            body = None if route.decode is None else _parse(route.decode, b"".join(call.chunks))
            reply = await route.handler(Request(self._backend, call.parts or {}, body, call.size, call.query))
            if type(reply) is Response:
                return reply
            return Response(route.status, b"" if reply is None else encode(reply))
        except Exception as error:
            refusal = _as_refusal(error, route)
            # A message may quote text that is not valid Unicode.
            problem = Problem(refusal.code, str(refusal).encode(errors="replace").decode())
            return Response(refusal.status, encode(Failure(problem)), headers=refusal.headers)
        finally:
            self._buffered -= call.size

    def _match(self, method: bytes, raw_path: bytes) -> tuple[Route | None, dict[str, str], list[str]]:
        """The path is split before it is decoded, because an id may hold a slash."""
        path, allowed = raw_path.decode("latin-1"), []
        for route in self._routes:
            if found := route.pattern.fullmatch(path):
                if route.method.encode() == (b"GET" if method == b"HEAD" else method):
                    parts = found.groupdict().items()
                    return route, {name: unquote(part.encode("latin-1")) for name, part in parts}, []
                allowed.append(route.method)
        return None, {}, allowed

    def _has_key(self, method: bytes, route: Route | None, headers: dict[bytes, bytes]) -> bool:
        authorization = headers.get(b"authorization", b"")
        if hmac.compare_digest(authorization, self._bearer):
            return True
        scheme, _, given = authorization.partition(b" ")
        scheme = scheme.lower()
        if scheme == b"bearer" and hmac.compare_digest(given.strip(), self._key):
            return True
        # A browser repeats a password for any site that asks it to, so a password may only read.
        if scheme == b"basic" and method in (b"GET", b"HEAD") and not (route and route.makes_bandit):
            try:
                return hmac.compare_digest(base64.b64decode(given).partition(b":")[2], self._key)
            except ValueError:
                return False
        return hmac.compare_digest(headers.get(b"ocp-apim-subscription-key", b""), self._key)


def _no_key(headers: dict[bytes, bytes]) -> RefusedError:
    scheme = b"Basic" if b"text/html" in headers.get(b"accept", b"") else b"Bearer"
    return RefusedError(
        401,
        "Unauthorized",
        "the key is missing or wrong; send Authorization: Bearer KEY, or type it as the password",
        ((b"www-authenticate", scheme + b' realm="kwikbandit"'),),
    )


def _no_route(allowed: list[str]) -> RefusedError:
    if not allowed:
        return RefusedError(404, "ResourceNotFound", "there is no such route; /openapi.json lists them")
    methods = ", ".join(allowed)
    return RefusedError(
        405, "MethodNotAllowed", f"this route takes {methods}", ((b"allow", methods.encode()),)
    )


def _too_large(route: Route) -> RefusedError:
    limit = route.max_body >> 20
    return RefusedError(413, "PayloadTooLarge", f"the body is over the limit of {limit} MiB; send less")


def _parse(decode: Callable[[bytes], Any], data: bytes) -> Any:
    try:
        return decode(data or b"{}")
    except RecursionError:
        raise InputError(f"the body is nested deeper than the limit of {MAX_DEPTH} levels") from None
    except (msgspec.DecodeError, ValueError) as error:
        raise InputError(f"the body cannot be used: {error}") from None


def _as_refusal(error: Exception, route: Route | None) -> RefusedError:
    match error:
        case RefusedError():
            return error
        case UnknownBanditError():
            return RefusedError(404, "ResourceNotFound", str(error))
        case InputError():
            return RefusedError(400, route.bad_request if route else "BadRequest", str(error))
        case UnavailableError() | ModelFileError():
            return RefusedError(503, "ServiceUnavailable", str(error), ((b"retry-after", b"1"),))
    log.error("A request failed", exc_info=error)
    return RefusedError(500, "InternalServerError", "the server failed; its log says why")
