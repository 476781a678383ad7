"""HTTP calls to the service, by urllib: loading httpx takes longer than most jobs."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse, IncompleteRead
from typing import Any
from urllib.parse import urlencode
from urllib.request import (
    HTTPHandler,
    HTTPSHandler,
    OpenerDirector,
    ProxyHandler,
    Request,
    getproxies,
)

import click

from service.cli.run.summary import printable

CHUNK_BYTES = 2**20


class RefusedError(click.ClickException):
    """The service answered with a problem."""

    def __init__(self, problem: dict[str, Any]) -> None:
        super().__init__(printable(problem["detail"]))
        self.problem = problem


class NoAnswerError(click.ClickException):
    """The service could not be reached, or its answer was cut short."""


class Calls:
    """Follows no redirect, so the key goes to the named service alone."""

    def __init__(self, url: str, api_key: str | None = None, *, by_proxy: bool = False) -> None:
        self._url = (url if "://" in url else f"http://{url}").rstrip("/")
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        if not self._url.lower().startswith(("http://", "https://")):
            raise click.UsageError("--url must begin with http:// or https://.")
        self._opener = OpenerDirector()
        self._opener.add_handler(HTTPHandler())
        if proxies := getproxies() if by_proxy else {}:
            self._opener.add_handler(ProxyHandler(proxies))
        if proxies or self._url.lower().startswith("https"):  # Loading certificates takes a while.
            self._opener.add_handler(HTTPSHandler())

    def json(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        """The answer's object. `options` are those of `_open`."""
        with self._open(method, path, **options) as answer:
            return dict(json.loads(answer.read() or "{}"))

    def lines(self, path: str, timeout: float) -> Iterator[bytes]:
        with self._open("GET", path, timeout=timeout) as answer:
            yield from answer

    def chunks(self, path: str, query: Mapping[str, Any]) -> Iterator[bytes]:
        with self._open("GET", path, query=query) as answer:
            while chunk := answer.read(CHUNK_BYTES):
                yield chunk
            if answer.length:
                raise IncompleteRead(b"", answer.length)

    @contextmanager
    def _open(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] | None = None,
        body: bytes | Iterable[bytes] | None = None,
        timeout: float | None = None,  # Parsing a large upload takes minutes.
    ) -> Iterator[HTTPResponse]:
        url = self._url + path + (f"?{urlencode(query, doseq=True)}" if query else "")
        media_type = "application/json" if isinstance(body, bytes) else "application/octet-stream"
        try:
            headers = self._headers | {"Content-Type": media_type}
            request = Request(url, body, headers, method=method)
            with self._opener.open(request, timeout=timeout) as answer:
                if answer.status >= HTTPStatus.MULTIPLE_CHOICES:
                    raise RefusedError(_problem(answer, url))
                yield answer
        except (OSError, HTTPException, ValueError) as error:
            reason = getattr(error, "reason", error)
            raise NoAnswerError(f"No answer from {self._url}: {reason}") from error


def _problem(answer: HTTPResponse, url: str) -> dict[str, Any]:
    if "problem+json" in answer.headers.get("content-type", ""):
        return dict(json.loads(answer.read()))
    return {"status": answer.status, "detail": f"{url} answered {answer.status}. Check --url."}
