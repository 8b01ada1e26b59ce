"""What a route is: enough to dispatch to it, check its body and describe it."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from kwikbandit.core.errors import Error

if TYPE_CHECKING:
    from kwikbandit.service.backend import Backend

MAX_BODY = 4 << 20
JSON = b"application/json"
Headers = tuple[tuple[bytes, bytes], ...]


class Request(msgspec.Struct, gc=False):
    backend: "Backend"
    parts: dict[str, str]
    """The variable parts of the path, decoded."""
    body: Any
    size: int
    query: bytes


class Response(NamedTuple):
    status: int
    body: bytes = b""
    kind: bytes = JSON
    headers: Headers = ()


class RefusedError(Error):
    """A request that gets this status, with a code that programs can test."""

    def __init__(self, status: int, code: str, message: str, headers: Headers = ()) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, headers


class Problem(msgspec.Struct):
    code: str
    message: str


class Failure(msgspec.Struct):
    error: Problem


Handler = Callable[[Request], Awaitable[Any]]


@dataclass
class Route:
    """The handler returns a `Response`, or what is to be sent as JSON. Its docstring describes the route."""

    method: str
    path: str
    handler: Handler
    body: Any = None
    reply: Any = None
    """The type of the JSON reply, or the media type of another."""
    status: int = 200
    max_body: int = MAX_BODY
    needs_key: bool = True
    makes_bandit: bool = False
    """Whether even a GET makes the bandit if it is missing."""
    bad_request: str = "BadRequest"
    """The code of a refusal that is about the input."""
    pattern: re.Pattern[str] = field(init=False)
    decode: Callable[[bytes], Any] | None = field(init=False)

    def __post_init__(self) -> None:
        self.pattern = re.compile(re.sub(r"\\{(\w+)\\}", r"(?P<\1>[^/]+)", re.escape(self.path)))
        self.decode = None if self.body is None else msgspec.json.Decoder(self.body).decode


encode = msgspec.json.Encoder().encode
