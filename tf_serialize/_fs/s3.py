"""Amazon S3 and the stores that speak its protocol, through s3fs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from tf_serialize._fs.upload import PART_BYTES, ConflictError, Upload
from tf_serialize._fs.url_path import UrlPath

_CONFLICTS = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey", "412")


def _code(error: Exception) -> str:
    """s3fs translates the store's error, and keeps that as the cause."""
    response = getattr(error.__cause__, "response", None) or {}
    return str(response.get("Error", {}).get("Code", type(error).__name__))


class S3Path(UrlPath):
    @property
    def key(self) -> str:
        return self.text.partition("://")[2].partition("/")[2]

    def call(self, method: str, replaces: str | None = None, **arguments: Any) -> Any:
        """Makes one request, with the driver's retries and the user's options for encryption."""
        arguments["Bucket"] = self.text.split("/")[2]
        with self.driver() as fs:
            if replaces is not None:
                condition = {"IfMatch": replaces} if replaces else {"IfNoneMatch": "*"}
                try:
                    return fs.call_s3(method, **arguments, **condition)
                except Exception as error:
                    if _code(error) in _CONFLICTS:
                        raise ConflictError(f"another writer has changed {self}") from None
                    # The store, or an old botocore, has no conditional writes.
                    if _code(error) not in ("NotImplemented", "ParamValidationError"):
                        raise
            return fs.call_s3(method, **arguments)

    def _pages(self, method: str, prefix: str, markers: list[str]) -> Iterator[dict[str, Any]]:
        """A listing comes in pages of at most 1,000 entries."""
        arguments = {"Prefix": f"{self.key}/{prefix}".lstrip("/"), "Delimiter": "/"}
        while True:
            yield (page := self.call(method, None, **arguments))
            if not page.get("IsTruncated"):
                return
            arguments |= {marker: page[f"Next{marker}"] for marker in markers}

    def _listing(self) -> list[tuple[str, int | None]]:
        # Where there is no such folder, s3fs's own listing would go through all of the parent.
        found: list[tuple[str, int | None]] = []
        for page in self._pages("list_objects_v2", "", ["ContinuationToken"]):
            found += [(each["Prefix"][:-1], None) for each in page.get("CommonPrefixes", ())]
            found += [(each["Key"], each["Size"]) for each in page.get("Contents", ())]
        return [(key.rpartition("/")[2], size) for key, size in found]

    def put(self, content: bytes, replaces: str | None = None) -> None:
        self.call("put_object", replaces, Key=self.key, Body=content)

    def new_upload(self, replaces: str | None = None) -> Upload:
        return _MultipartUpload(self, replaces)

    def unfinished_uploads(self, prefix: str) -> list[Upload]:
        found: list[Upload] = []
        # That needs a right of its own, which a writer need not have.
        with contextlib.suppress(OSError):
            for page in self._pages(
                "list_multipart_uploads", prefix, ["KeyMarker", "UploadIdMarker"]
            ):
                for each in page.get("Uploads", ()):
                    folder, _, name = each["Key"].rpartition("/")
                    if folder == self.key and name.startswith(prefix):
                        path = S3Path((self / name).text, self.storage)
                        found.append(_MultipartUpload(path, None, each["UploadId"]))
        return found


class _MultipartUpload(Upload):
    in_order = False
    path: S3Path

    def __init__(self, path: S3Path, replaces: str | None, upload_id: str = "") -> None:
        super().__init__(path, replaces)
        self._id = upload_id
        self._tags: dict[int, str] = {}

    def _call(self, method: str, replaces: str | None = None, **arguments: Any) -> Any:
        return self.path.call(method, replaces, Key=self.path.key, UploadId=self._id, **arguments)

    def part_bytes(self, number: int) -> int:
        # An object has at most 10,000 parts, of 5 MiB to 5 GiB. These reach 8 TiB.
        return PART_BYTES << number // 1000

    def start(self) -> None:
        self._id = self.path.call("create_multipart_upload", Key=self.path.key)["UploadId"]

    def send(self, number: int, content: bytes, last: bool) -> None:
        self._tags[number] = self._call("upload_part", PartNumber=number + 1, Body=content)["ETag"]

    def _complete(self) -> None:
        parts = [{"PartNumber": n + 1, "ETag": tag} for n, tag in sorted(self._tags.items())]
        self._call("complete_multipart_upload", self.replaces, MultipartUpload={"Parts": parts})

    def _abort(self) -> None:
        if self._id:
            self._call("abort_multipart_upload")
