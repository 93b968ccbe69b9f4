"""Azure Blob Storage, through adlfs and the client that it holds."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import re
import threading
import time
import weakref
from collections.abc import Awaitable, Callable
from concurrent import futures
from typing import Any

from tf_serialize._fs.upload import PART_BYTES, Upload
from tf_serialize._fs.url_path import ConflictError, UrlPath

_EQUAL_PARTS = 45_000
_POLL_SECONDS = 0.2
# Matches the scheme and account of a URL, and captures the container in container@account.
_HOST = re.compile(r"\A(?:az|abfss?)://(?:([^/@]*)@[^/]*|[^/]*\.core\.windows\.net)?")


def _close(loop: asyncio.AbstractEventLoop, owner: int, clients: list[Any]) -> None:
    if os.getpid() == owner:
        closing = [asyncio.run_coroutine_threadsafe(client.close(), loop) for client in clients]
        # Wait only on the main thread, as at exit. The garbage collector may be on the loop's
        # thread.
        if threading.current_thread() is threading.main_thread():
            futures.wait(closing, 1)


@functools.cache
def _mended(driver: Any) -> Any:
    class Driver(driver):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options)
            # adlfs's finalizers keep it alive with its credentials, and hang a forked child's exit.
            for reference in weakref.getweakrefs(self):
                if isinstance(reference.__callback__, weakref.finalize):
                    reference.__callback__.detach()
            own = [self.credential] if self.credential and not options.get("credential") else []
            weakref.finalize(self, _close, self.loop, os.getpid(), [self.service_client, *own])

        @classmethod
        def _strip_protocol(cls, path: str) -> str:
            """Strips the scheme and account. adlfs's own also cuts a blob's name at a #."""
            return _HOST.sub(r"\1", path).lstrip("/")

    return Driver


class AzurePath(UrlPath):
    schemes, needs = ("az", "abfs", "abfss"), ("adlfs", "azure")

    @classmethod
    def driver_class(cls, scheme: str) -> Any:
        return _mended(super().driver_class("az"))

    def _http_status(self, error: Exception) -> int:
        return getattr(error, "status_code", None) or 0

    def _run(self, request: Callable[[Any, str], Awaitable[Any]]) -> Any:
        """Runs `request` with the container's client and the blob's name, on the driver's loop."""
        from fsspec.asyn import sync

        with self.driver() as fs:
            container, name, _ = fs.split_path(self.text)
            try:
                return sync(
                    fs.loop, request, fs.service_client.get_container_client(container), name
                )
            except Exception as error:
                if getattr(error, "error_code", "") in ("ConditionNotMet", "BlobAlreadyExists"):
                    raise ConflictError(f"another writer has changed {self}") from None
                raise

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """Calls a method of the blob's client, which has its own retries."""

        async def request(container: Any, name: str) -> Any:
            return await getattr(container.get_blob_client(name), method)(*arguments, **options)

        return self._run(request)

    def listing(self) -> list[tuple[str, int | None]]:
        # adlfs's own listing also goes through each folder whose name starts as this one's does.
        async def request(container: Any, name: str) -> list[Any]:
            prefix = f"{name}/".lstrip("/")
            return [each async for each in container.walk_blobs(prefix, include=["metadata"])]

        def size(entry: Any) -> int | None:
            # Other tools mark a folder with an empty blob of its name.
            marks = {name.lower(): mark for name, mark in (entry.get("metadata") or {}).items()}
            is_folder = "true" in (marks.get("hdi_isfolder"), marks.get("is_directory"))
            return None if is_folder else entry.get("size")

        return [
            ((e.name[:-1] if e.get("size") is None else e.name).rpartition("/")[2], size(e))
            for e in self._run(request)
        ]

    def put(self, content: bytes) -> None:
        self.call("upload_blob", content, overwrite=True, validate_content=True)

    def replace(self, version: str, content: bytes | None) -> None:
        from azure.core import MatchConditions

        condition = {"etag": version, "match_condition": MatchConditions.IfNotModified}
        if content is None:
            self.call("delete_blob", **condition)
        elif version:
            self.call("upload_blob", content, overwrite=True, **condition)
        else:
            self.call("upload_blob", content, overwrite=False)

    def _move(self, fs: Any, target: str) -> None:
        fs.cp_file(self.text, target)
        # The store copies in the background, and fails if the source goes before it is done.
        copied = AzurePath(target, self.storage)
        while (copy := copied.call("get_blob_properties").copy).status == "pending":
            time.sleep(_POLL_SECONDS)
        if copy.status in ("failed", "aborted"):
            raise OSError(f"the store's copy has {copy.status}: {copy.status_description}")
        self.remove()

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.call("delete_blob")

    def new_upload(self) -> Upload:
        return _BlockUpload(self)


class _BlockUpload(Upload):
    in_order = False
    path: AzurePath

    def part_bytes(self, number: int) -> int:
        # Blocks grow only as the limit of 50,000 comes near.
        return PART_BYTES << max((number - _EQUAL_PARTS) // 1000, 0)

    def start(self) -> None:
        self._blocks: list[str] = []

    def send(self, number: int, content: bytes, last: bool) -> None:
        self.path.call("stage_block", f"{number:05}", content, validate_content=True)
        self._blocks.append(f"{number:05}")

    def complete(self) -> None:
        self.path.call("commit_block_list", sorted(self._blocks))

    def abort(self) -> None:
        """Does nothing: the store hides uncommitted blocks, and drops them after a week."""
