"""Requests to a server: a few at a time, with a time limit, and tried again when the server is busy.

The key comes from one variable and goes to one address. It is taken out of everything that a server sends back.
"""

from __future__ import annotations

import json
import os
import random
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

from steelyard.errors import InputError, ServerError, option, require

KEY_VARIABLE = "STEELYARD_API_KEY"
_SHORTEST_SECRET = 8  # A shorter key, such as EMPTY, may be a word of any generated text.
_ATTEMPTS, _FIRST_PAUSE, _LONGEST_PAUSE, _CONNECTING_SECONDS = 6, 0.25, 60.0, 10.0
_BUSY = (408, 429, 500, 502, 503, 504, 529)
_MOST_BYTES = 1 << 30

Item = TypeVar("Item")
Result = TypeVar("Result")


class RefusedError(ServerError):
    """The server does not take a request of this form, so sending it again is of no use."""


class BrokenTextError(RefusedError):
    """The model wrote bytes that are not text, which llama.cpp reports as a failure of its own."""


class _TransientError(Exception):
    """A failure that may pass, with the seconds that the server asked to be left alone for."""

    def __init__(self, what: str, pause: float = 0.0) -> None:
        super().__init__(what)
        self.pause = pause


def _key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{KEY_VARIABLE} has a line break or a letter that no header can hold; set it again")
    return key


def base_address(source: str) -> str:
    """Return the address under which `models` and `completions` lie. No message repeats it, as it may hold a key."""
    try:
        url = urlsplit(source.strip())
        is_whole = url.hostname and url.port != 0 and url.geturl().isprintable()
    except ValueError:
        is_whole = False
    if "@" in source or "?" in source or "#" in source or (len(_key()) >= _SHORTEST_SECRET and _key() in source):
        raise InputError(
            "a server's address is stored with the results, so it may hold no user, password, query or key; give it "
            f"as http://HOST:PORT/v1, and put the key in the variable {KEY_VARIABLE}"
        )
    if not is_whole:
        raise InputError("the server's address cannot be read; give it as http://HOST:PORT/v1")
    path = url.path.rstrip("/").removesuffix("/completions").removesuffix("/chat")
    return url._replace(path=path or "/v1").geturl()


class Client:
    """Sends JSON to one server.

    Args:
        timeout: the seconds that one reply may take.
        requests: the most that are under way at once.
    """

    def __init__(self, source: str, timeout: float, requests: int) -> None:
        self.address, self.requests = base_address(source), requests
        self._key, self._timeout, self._httpx = _key(), timeout, require("httpx", "llm")
        self._http = self._httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=self._httpx.Timeout(timeout, connect=min(timeout, _CONNECTING_SECONDS)),
            limits=self._httpx.Limits(max_connections=requests, max_keepalive_connections=requests),
            follow_redirects=False,
            trust_env=self.address.startswith("https:"),  # Without TLS, a proxy would see the key.
        )
        weakref.finalize(self, self._http.close)
        self._has_answered, self._giving_up = False, threading.Event()

    def each(self, function: Callable[[Item], Result], items: Sequence[Item], most: int | None = None) -> list[Result]:
        """Call a function that makes requests on each item, several at once. The first error ends them all."""
        self._giving_up.clear()
        threads = ThreadPoolExecutor(max(1, min(self.requests, most or self.requests)))
        try:
            futures = [threads.submit(function, item) for item in items]
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
            return [future.result() for future in futures]
        except BaseException:
            self._giving_up.set()
            raise
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def request(self, path: str, body: Mapping[str, Any] | None = None) -> Any:
        """Return the JSON at a path under the address: that of a GET, or of a POST if there is a body."""
        pause = 0.0
        for attempt in range(_ATTEMPTS):
            if self._giving_up.wait(pause):
                raise self.error("was not asked further, since another request failed")
            try:
                return self._send(path, body)
            except _TransientError as error:
                failure = str(error)
                pause = min(max(error.pause, _FIRST_PAUSE * 2**attempt * random.uniform(1, 1.5)), _LONGEST_PAUSE)
        raise self.error(
            f"failed {_ATTEMPTS} times in a row: {failure}; look at its log, or lower {option('server_requests')}. "
            f"With {option('out')}, the same command then goes on from the finished work"
        )

    def error(self, what: str, kind: type[ServerError] = ServerError) -> ServerError:
        """Return the error which says that the server did this."""
        return kind(f"the server at {self.address} {self.without_key(what)}")

    def without_key(self, text: str) -> str:
        """Return a text from the server with a mark in place of the key."""
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_SECRET else text

    def _send(self, path: str, body: Mapping[str, Any] | None) -> Any:
        deadline, content = time.monotonic() + self._timeout, bytearray()
        try:
            with self._http.stream("GET" if body is None else "POST", f"{self.address}/{path}", json=body) as reply:
                self._has_answered = True
                for piece in reply.iter_bytes():
                    content += piece
                    if time.monotonic() > deadline:
                        raise self._httpx.ReadTimeout("")
                    if len(content) > _MOST_BYTES:
                        raise self.error(f"sent a reply of more than {_MOST_BYTES >> 20:,} MiB; check the address")
        except (self._httpx.ReadTimeout, self._httpx.WriteTimeout):
            # It is still at work on the request, and a second one would only add to that.
            raise self.error(f"gave no reply in {self._timeout:g} s; raise {option('timeout')} if it is slow") from None
        except (self._httpx.HTTPError, self._httpx.InvalidURL) as error:
            cause = self._quoted(str(error) or type(error).__name__)
            if not self._has_answered and isinstance(error, self._httpx.ConnectError | self._httpx.ConnectTimeout):
                raise self.error(f"cannot be reached ({cause}); start it, or check the address") from None
            raise _TransientError(f"its reply was cut off or never came ({cause})") from None
        if not reply.is_success:
            raise self._failure(path, reply, bytes(content))
        try:
            return json.loads(content.decode(errors="replace"))
        except (ValueError, RecursionError):
            raise _TransientError(f"its reply to {path} was cut off, or is not JSON") from None

    def _failure(self, path: str, reply: Any, content: bytes) -> Exception:
        status = reply.status_code
        if status in (401, 403):  # What it says may quote a part of the key.
            advice = f"check {KEY_VARIABLE}" if self._key else f"put its key in the variable {KEY_VARIABLE}"
            return self.error(f"denies access (status {status}); {advice}")
        if 300 <= status < 400:
            return self.error(f"redirects to another address (status {status}), which is not followed; give that one")
        message: Any = content.decode(errors="replace")
        with suppress(ValueError, RecursionError):
            message = json.loads(message)
        for name in ("error", "message", "detail"):
            message = message.get(name, message) if isinstance(message, dict) else message
        description = f"status {status}, {self._quoted(str(message))}"
        if status == 500 and "Failed to parse input" in description:
            return self.error(
                f"could not read what its model wrote as text ({description}); check the model", BrokenTextError
            )
        if status in _BUSY:
            asked = reply.headers.get("Retry-After", "")
            return _TransientError(description, float(asked) if asked.isdecimal() else 0.0)
        advice = "check that the address ends as the server's API does, usually in /v1"
        if status != 404:
            advice = f"if the prompt is too long for it, lower {option('max_length')} or give it a larger context"
        return self.error(f"refused a request to {path} ({description}); {advice}", RefusedError)

    def _quoted(self, text: str) -> str:
        """Return the start of a message from the server or the network, on one line and without the key."""
        for spelling in (self._key, repr(self._key)[1:-1], json.dumps(self._key)[1:-1]) if self._key else ():
            text = text.replace(spelling, "[key]")
        return " ".join(text.split())[:300]
