"""The routes that upload, load, change and unload models, after Triton's repository extension."""

import asyncio
import filecmp
import json
import logging
import os
import shutil
import time
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeAlias

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from ...cluster.config import Config
from ...cluster.limits import MAX_BYTES
from ...initializer.blocking import on_a_thread
from ...models.load.formats import short_name
from ..bodies import pieces, stated_size, too_large
from ..errors import RefusalError, as_refusal, bad_request, overloaded, without_folders
from ..served import Registry
from .folder import Folder, forbidden
from .loader import Loader, Report, Stage
from .requests import config_for

MAX_FILE_BYTES = 4 * 10**9

_KEPT_FREE_BYTES = 200 * 10**6
_MAX_AT_ONCE = 4

log = logging.getLogger(__name__)

Outcome: TypeAlias = tuple[HTTPStatus, dict[str, Any]]


class Uploads:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._sizes: dict[Path, int] = {}

    async def put(self, request: Request) -> Response:
        """A file appears only once it is whole, and never in the place of another."""
        path, size = self._folder.place_for(request.path_params["name"]), stated_size(request)
        if not size or "content-encoding" in request.headers:
            raise bad_request("send the file as it is, with its length, as `curl -T FILE` does.")
        if size > MAX_FILE_BYTES:
            raise too_large(MAX_FILE_BYTES, "Copy it into the folder by other means.")
        if len(self._sizes) >= _MAX_AT_ONCE:
            raise overloaded(f"{_MAX_AT_ONCE} files are being uploaded")
        partial = path.with_name(f".{uuid.uuid4().hex}.part")
        self._sizes[partial] = size
        try:
            if shutil.disk_usage(path.parent).free - sum(self._sizes.values()) < _KEPT_FREE_BYTES:
                raise _cannot_store(path, "the disk is too full")
            with partial.open("xb") as file:
                async for piece in pieces(request):
                    await asyncio.to_thread(file.write, piece)
                file.flush()
                await asyncio.to_thread(os.fsync, file)
            if not (path.is_symlink() or path.exists()):
                partial.rename(path)
                return JSONResponse({"file": path.name, "bytes": size}, HTTPStatus.CREATED)
            if await asyncio.to_thread(filecmp.cmp, partial, self._folder.inside(path), False):
                return JSONResponse({"file": path.name, "bytes": size})
            raise RefusalError(
                HTTPStatus.CONFLICT,
                f"the models folder has another '{path.name}'. DELETE that, or choose a new name.",
            )
        except OSError as error:
            raise _cannot_store(path, error.strerror) from None
        finally:
            del self._sizes[partial]
            if partial.exists():
                partial.unlink()

    async def delete(self, request: Request) -> Response:
        """A model that was loaded from the file goes on, from its slices."""
        path = self._folder.place_for(request.path_params["name"])
        try:
            path.unlink()
        except FileNotFoundError:
            raise RefusalError(
                HTTPStatus.NOT_FOUND, f"the models folder has no '{path.name}'."
            ) from None
        except OSError as error:
            raise _cannot_store(path, error.strerror) from None
        return JSONResponse({"file": path.name})


def _cannot_store(path: Path, reason: str | None) -> RefusalError:
    return RefusalError(
        HTTPStatus.INSUFFICIENT_STORAGE, f"cannot change '{path.name}' in the folder: {reason}."
    )


def management_routes(manager: "Manager | None") -> list[Route]:
    async def refuse(_: Request) -> Response:
        raise forbidden("models cannot be changed here. `layerline serve --models DIR` allows it.")

    model, file = "/v2/repository/models/{name}", "/v2/repository/files/{name}"
    return [
        Route(f"{model}/load", manager.load if manager else refuse, methods=["POST"]),
        Route(f"{model}/unload", manager.unload if manager else refuse, methods=["POST"]),
        Route(file, manager.uploads.put if manager else refuse, methods=["PUT"]),
        Route(file, manager.delete if manager else refuse, methods=["DELETE"]),
    ]


class Manager:
    def __init__(self, registry: Registry, loader: Loader, folder: Folder, first: Config) -> None:
        self.uploads = Uploads(folder)
        self._registry, self._loader, self._folder, self._first = registry, loader, folder, first
        self._busy: dict[str, asyncio.Task[Outcome]] = {}

    async def load(self, request: Request) -> Response:
        name, started = request.path_params["name"], time.monotonic()
        async with self._registry.bodies.read(request) as body:
            text = _config_in(body)
        loop, lines = asyncio.get_running_loop(), asyncio.Queue[dict[str, Any] | None]()

        def enter(stage: Stage) -> None:
            self._registry.stages[name] = stage
            lines.put_nowait({"stage": stage, "seconds": round(time.monotonic() - started, 1)})

        def report(stage: Stage) -> None:
            loop.call_soon_threadsafe(enter, stage)

        async def progress() -> AsyncIterator[str]:
            while line := await lines.get():
                yield json.dumps(line) + "\n"
            yield json.dumps(work.result()[1]) + "\n"

        work = self._begin(name, lambda: self._load(name, text, report))
        work.add_done_callback(lambda _: lines.put_nowait(None))
        enter("check")
        if "progress" in request.query_params:
            return StreamingResponse(progress(), media_type="application/x-ndjson")
        return await _response_to(work)

    async def unload(self, request: Request) -> Response:
        name = request.path_params["name"]
        return await _response_to(self._begin(name, lambda: self._unload(name)))

    async def delete(self, request: Request) -> Response:
        """Or a file could be swapped for another between its check and its import."""
        if name := next(iter(self._registry.stages), None):
            raise RefusalError(
                HTTPStatus.CONFLICT,
                f"no file can be removed while '{name}' is being loaded. Wait for that to end.",
            )
        return await self.uploads.delete(request)

    def _begin(
        self, name: str, work: Callable[[], Coroutine[Any, Any, str]]
    ) -> asyncio.Task[Outcome]:
        """It runs to its end, even if the client hangs up."""
        if name in self._busy:
            raise RefusalError(
                HTTPStatus.CONFLICT, f"'{name}' is being loaded or unloaded. Wait for that to end."
            )
        if len(self._busy) >= _MAX_AT_ONCE:
            raise overloaded(f"{_MAX_AT_ONCE} models are being loaded or unloaded")

        async def run() -> Outcome:
            try:
                return HTTPStatus.OK, {"name": name, "state": await work()}
            except Exception as error:
                refusal = as_refusal(error)
                problem = without_folders(str(refusal), self._first, self._folder.path)
                return refusal.status, {"error": problem}
            finally:
                del self._busy[name]
                self._registry.stages.pop(name, None)

        self._busy[name] = asyncio.create_task(run())
        return self._busy[name]

    async def _load(self, name: str, text: str, report: Report) -> str:
        loader, first = self._loader, self._first
        earlier = loader.config_of(name) or (first if name == short_name(first.model) else None)
        config = await on_a_thread(
            lambda: config_for(
                name, text, self._folder, first=first, earlier=earlier, nodes=loader.addresses
            )
        )
        if served := self._registry.models.get(name):
            await on_a_thread(lambda: loader.change(name, config, report))
            served.forget_results()
        else:
            loaded = await on_a_thread(lambda: loader.load(name, config, report))
            served = self._registry.add(name, *loaded)
            log.info("Loaded %s", name)
        return served.state

    async def _unload(self, name: str) -> str:
        await self._registry.find(name).drain()
        del self._registry.models[name]
        await on_a_thread(lambda: self._loader.unload(name))
        log.info("Unloaded %s", name)
        return "UNLOADED"


async def _response_to(work: asyncio.Task[Outcome]) -> Response:
    status, answer = await asyncio.shield(work)
    return JSONResponse(answer, status)


def _config_in(body: bytes) -> str:
    """The body is the config, or else Triton's `{"parameters": {"config": "..."}}`."""
    if len(body) > MAX_BYTES:
        raise too_large(MAX_BYTES, "A model's file goes to PUT /v2/repository/files/NAME.")
    try:
        text = body.decode("utf-8-sig")
    except UnicodeError:
        raise bad_request("the body must be a config, as text in UTF-8.") from None
    with suppress(ValueError, RecursionError):
        match json.loads(text):
            case {"parameters": {"config": str(config)} as given} if len(given) == 1:
                return config
            case {"parameters": dict(given)} if given:
                raise bad_request("the only parameter is `config`, as text. PUT uploads files.")
            case dict(whole) if whole.keys() <= {"parameters"}:
                return ""
    return text
