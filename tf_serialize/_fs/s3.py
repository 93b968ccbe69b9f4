"""Amazon S3 and the stores that speak its protocol, through s3fs."""

from __future__ import annotations

import base64
import contextlib
import time
import zlib
from collections.abc import Iterator
from typing import Any

from tf_serialize._fs.upload import PART_BYTES, Upload
from tf_serialize._fs.url_path import ConflictError, UrlPath

_TRIES_AMONG_RIVALS = 6
_EQUAL_PARTS = 9000


def _code(error: Exception) -> str:
    """Returns S3's error code. s3fs translates the error, and keeps the original as its cause."""
    response = getattr(error.__cause__, "response", None) or {}
    return str(response.get("Error", {}).get("Code", type(error).__name__))


class S3Path(UrlPath):
    schemes, needs = ("s3", "s3a"), ("s3fs", "s3")

    def _connect(self) -> Any:
        fs = super()._connect()
        # Older versions of s3fs tell the store of `requester_pays` in only some of their requests.
        fs.s3_additional_kwargs = fs.s3_additional_kwargs | fs.req_kw
        return fs

    def _bucket_and_key(self) -> tuple[str, str]:
        """Splits the URL. The bucket may be an access point's ARN, which contains a slash."""
        with self.driver() as fs:
            return fs.split_path(self.text)[:2]

    @property
    def key(self) -> str:
        return self._bucket_and_key()[1]

    def call(self, method: str, **arguments: Any) -> Any:
        """Makes one request, with the driver's retries and the user's options for encryption."""
        with self.driver() as fs:
            return fs.call_s3(method, Bucket=self._bucket_and_key()[0], **arguments)

    def _has_met(self, condition: dict[str, str], method: str, **arguments: Any) -> bool:
        """Makes a conditional request, and returns whether the store has carried it out."""
        arguments["Bucket"], arguments["Key"] = self._bucket_and_key()
        with self.driver() as fs:
            for attempt in range(_TRIES_AMONG_RIVALS):
                try:
                    fs.call_s3(method, **arguments, **condition)
                    return True
                except Exception as error:
                    if _code(error) in ("PreconditionFailed", "NoSuchKey", "412"):
                        return False
                    if _code(error) == "NotImplemented" and condition:
                        condition = {}
                    elif _code(error) == "ConditionalRequestConflict":
                        # Another request for the same key was under way.
                        time.sleep(0.05 * 2**attempt)
                    else:
                        raise
        return False

    def replace(self, version: str, content: bytes | None) -> None:
        method, body = (
            ("delete_object", {}) if content is None else ("put_object", {"Body": content})
        )
        # Ceph takes an ETag only without its quotes.
        conditions = [{"IfMatch": tag} for tag in (version, version.strip('"'))]
        for condition in conditions if version else [{"IfNoneMatch": "*"}]:
            if self._has_met(condition, method, **body):
                return
        raise ConflictError(f"another writer has changed {self}")

    def _pages(self, method: str, markers: list[str]) -> Iterator[dict[str, Any]]:
        """Yields the pages of a listing of this folder, each of at most 1,000 entries."""
        arguments = {"Prefix": f"{self.key}/".lstrip("/"), "Delimiter": "/"}
        while True:
            yield (page := self.call(method, **arguments))
            if not page.get("IsTruncated"):
                return
            arguments |= {marker: page[f"Next{marker}"] for marker in markers}

    def listing(self) -> list[tuple[str, int | None]]:
        # Where there is no such folder, s3fs's own listing would go through all of the parent.
        found: list[tuple[str, int | None]] = []
        for page in self._pages("list_objects_v2", ["ContinuationToken"]):
            found += [(each["Prefix"][:-1], None) for each in page.get("CommonPrefixes", ())]
            found += [(each["Key"], each["Size"]) for each in page.get("Contents", ())]
        return [(key.rpartition("/")[2], size) for key, size in found]

    def put(self, content: bytes) -> None:
        self.call("put_object", Key=self.key, Body=content)

    def new_upload(self) -> Upload:
        return _MultipartUpload(self)

    def unfinished_uploads(self) -> list[Upload]:
        found: list[Upload] = []
        # Listing uploads needs its own permission, which a writer may lack.
        with contextlib.suppress(OSError):
            for page in self._pages("list_multipart_uploads", ["KeyMarker", "UploadIdMarker"]):
                for each in page.get("Uploads", ()):
                    folder, _, name = each["Key"].rpartition("/")
                    if folder == self.key:
                        path = S3Path((self / name).text, self.storage)
                        found.append(_MultipartUpload(path, each["UploadId"]))
        return found


class _MultipartUpload(Upload):
    in_order = False
    path: S3Path

    def __init__(self, path: S3Path, upload_id: str = "") -> None:
        super().__init__(path)
        self._id = upload_id
        self._parts: dict[int, dict[str, Any]] = {}

    def _call(self, method: str, **arguments: Any) -> Any:
        return self.path.call(method, Key=self.path.key, UploadId=self._id, **arguments)

    def part_bytes(self, number: int) -> int:
        # R2 needs parts of one size. They grow only as the limit of 10,000 parts comes near.
        return PART_BYTES << max((number - _EQUAL_PARTS) // 100, 0)

    def start(self) -> None:
        self._id = self.path.call(
            "create_multipart_upload", Key=self.path.key, ChecksumAlgorithm="CRC32"
        )["UploadId"]

    def send(self, number: int, content: bytes, last: bool) -> None:
        checksum = base64.b64encode(zlib.crc32(content).to_bytes(4, "big")).decode()
        part = {"PartNumber": number + 1, "ChecksumCRC32": checksum}
        answer = self._call("upload_part", Body=content, **part)
        self._parts[number] = part | {"ETag": answer["ETag"]}

    def complete(self) -> None:
        parts = [self._parts[number] for number in sorted(self._parts)]
        try:
            self._call("complete_multipart_upload", MultipartUpload={"Parts": parts})
        except FileNotFoundError:
            # If the answer was lost, the driver's retry fails although the object is complete.
            if not self.path.exists():
                raise

    def abort(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if self._id:
                self._call("abort_multipart_upload")
