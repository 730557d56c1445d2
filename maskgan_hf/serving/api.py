"""`POST /fill`, and what keeps the server to itself."""

import asyncio
import json
from collections.abc import Awaitable, Callable

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..data.files import MAX_CHARACTERS
from .batcher import Batcher

MAX_BYTES = 8 * MAX_CHARACTERS  # room for the longest prompt, so that one a little over it gets the pipeline's message
_OF_THE_ROW = ("text", "spans", "blanks")
# All of Gradio's API that the page needs. The rest uploads, serves or fetches files.
_GRADIO_API = ("queue/join", "queue/data", "heartbeat/", "app_id", "info", "startup-events")
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"  # so that the page asks no other host


def fill_endpoint(batcher: Batcher) -> Callable[[Request], Awaitable[Response]]:
    async def fill(request: Request) -> Response:
        if not request.headers.get("content-type", "").startswith("application/json"):  # no other site's form can be
            return _json({"error": "Send JSON, with the header Content-Type: application/json."}, 415)
        try:
            given = json.loads(await request.body())
        except (ValueError, RecursionError) as error:
            return _json({"error": f"The request is not JSON: {error}"}, 400)
        if not isinstance(given, dict):
            return _json({"error": 'Send one object, such as {"text": "It was <blank>."}.'}, 400)
        row = {name: given.pop(name) for name in _OF_THE_ROW if name in given}
        explain = bool(given.pop("explain", False))
        try:
            future = await run_in_threadpool(batcher.submit, row, given, explain)
            return _json(await asyncio.wrap_future(future), 200)
        except ValueError as error:
            return _json({"error": message_of(error)}, 400)

    return fill


def message_of(error: ValueError) -> str:
    """A request is one row, so its number says nothing."""
    return str(error).removeprefix("Row 0: ")


class Guard:
    """Middleware that refuses files and oversized requests, and keeps the page from loading anything from elsewhere."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        if refusal := _refusal(scope):
            return await refusal(scope, receive, send)

        async def with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(
                    {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff"}
                )
            await send(message)

        await self.app(scope, receive, with_policy)


def _refusal(scope: Scope) -> Response | None:
    _, is_api, call = scope["path"].partition("/gradio_api/")
    if is_api and not call.startswith(_GRADIO_API):
        return _json({"error": "This server has no files. Its API is POST /fill."}, 404)
    headers = Headers(scope=scope)
    if "transfer-encoding" in headers:
        return _json({"error": "Send the request with a Content-Length."}, 411)
    if int(headers.get("content-length", 0)) > MAX_BYTES:
        return _json({"error": f"The request is over the limit of {MAX_BYTES:,} bytes. Split it."}, 413)
    return None


def _json(content: object, status: int) -> Response:
    """In ASCII, since a text may hold a lone surrogate."""
    return Response(json.dumps(content), status, media_type="application/json")
