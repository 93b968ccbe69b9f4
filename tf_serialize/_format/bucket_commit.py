"""The commit on an object store: uploads are completed, and then one write replaces the manifest.

Nothing is locked. Each document is replaced only if it is still the one that this writer read, so
of two writers only the first to commit does. The earlier files stay whole until after that.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tf_serialize._format import documents
from tf_serialize._format import manifest as manifests
from tf_serialize._format.commit import Transaction
from tf_serialize._format.layout import Layout, uploaded_tag
from tf_serialize._format.manifest import Manifest, Replacing
from tf_serialize._format.splits import LIST_NAME, Pending, SplitList
from tf_serialize._format.target import Target
from tf_serialize._format.workspace import Workspace, hidden_folders, local_workspace
from tf_serialize._fs.paths import FilePath, in_threads
from tf_serialize._fs.upload import ConflictError, Upload
from tf_serialize._fs.url_path import UrlPath


def _swap(path: UrlPath, expected: bytes | None, content: bytes | None) -> bool:
    """Replaces a document, unless it has changed. None stands for no document."""
    # In this order, a change between the two look-ups fails the condition.
    version = "" if expected is None else path.version()
    if documents.read(path) != expected:
        return False
    try:
        if content is None:
            path.remove_file()
        else:
            path.put(content, version)
    except ConflictError:
        # The driver sends a request again if its answer is lost, and then that is refused.
        return documents.read(path) == content
    return True


def _encoded(manifest: Manifest | None) -> bytes | None:
    return manifest.to_json().encode() if manifest else None


class BucketTransaction:
    """Unless `publish` commits, leaving it aborts the uploads and removes what they made."""

    def __init__(self, layout: Layout, folder: UrlPath) -> None:
        self._layout, self.folder, self._process = layout, folder, os.getpid()
        self._path = folder / layout.manifest_path.name
        self.busy = BlockingIOError(f"another writer has changed {layout.path}")
        # A commit by renames, as through TensorFlow's file systems, may have been killed here.
        if any(hidden.exists() for hidden in hidden_folders(layout)):
            Transaction(layout, sync=False).__exit__(None, None, None)
        self._content = self._settled()
        self.found = manifests.parse(layout, self._content)
        version = layout.path.version() if layout.is_single_file else ""
        self._target = Target.of(layout, folder, version)
        self._local: Workspace | None = None
        self._watched: bytes | None = None
        self._new: Manifest | None = None
        self._stale: tuple[list[str], list[Upload]] = [], []
        # "claimed", "uploading", "unsure" while the commit is sent, "pending" or "committed".
        self._state = "claimed"

    def __enter__(self) -> BucketTransaction:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if os.getpid() != self._process:
            return
        if self._local:
            self._local.release()
        is_overtaken = False
        try:
            # The winner aborts this writer's uploads, so that can fail in any step.
            if self._state == "uploading" and isinstance(error, OSError):
                is_overtaken = documents.read(self._path) != self._content
            self._clear_away()
        except (OSError, RuntimeError) as failure:
            if error is None:
                warnings.warn(
                    f"the next write to {self._layout.path} must clear unused files: {failure}",
                    stacklevel=2,
                )
        if is_overtaken and error is not self.busy:
            raise self.busy from error

    def target(self, first_shard: int, may_be_read_back: bool) -> Target:
        is_first, self._state = self._state == "claimed", "uploading"
        if is_first and self.found is None and not self._layout.is_single_file:
            # It tells the shards of a killed write from those whose manifest was lost.
            marker = self.folder / self._layout.hidden_name(self._target.tag("", 0))
            marker.put(b"A write has begun here.")
        return replace(self._target, first_shard=first_shard, may_be_read_back=may_be_read_back)

    def has_orphans(self, names: Sequence[str]) -> bool:
        """Whether any of these are shards that a finished write has left without a manifest."""
        unfinished = {self._layout.token_in(name) for name in names if name.startswith(".")}
        shards = (name for name in names if name.startswith("part-"))
        return bool(set(map(self._layout.token_in, shards)) - unfinished - {None})

    def scratch(self) -> FilePath:
        self._local = self._local or local_workspace(f"{self.folder.storage.token} {self._path}")
        return self._local.folder

    def note_splits(self, names: Sequence[str]) -> None:
        """A pending manifest is put right by whoever finds it, so nothing need be noted."""

    def watch(self, name: str) -> bytes | None:
        """Reads the file that `replace` will replace."""
        if self._state == "claimed" and documents.read(self._path) != self._content:
            raise self.busy
        self._watched = documents.read(self.folder / name)
        return self._watched

    def replace(self, name: str, text: str) -> None:
        if not _swap(self.folder / name, self._watched, text.encode()):
            raise self.busy

    def publish(
        self,
        manifest: Manifest | None,
        uploads: Sequence[Mapping[str, Upload]],
        pending: Pending | None,
    ) -> None:
        """With `pending`, it counts only once the list of splits says so, and `settle` follows."""
        single = uploads[0]["shard"] if self._layout.is_single_file else None
        in_threads(Upload.complete, [u for own in uploads for u in own.values() if u is not single])
        self._new = manifest
        if manifest != self.found:
            # Whoever has begun these started from the old manifest, and so can never commit.
            self._stale = self._leftovers()
        elif not pending:
            return
        awaited = Replacing(self._target.replaces) if single else pending
        content = _encoded(manifest)
        if awaited:
            content = manifests.pending_json(self.found, manifest, awaited).encode()
        self._state = "pending" if awaited else "unsure"
        if not _swap(self._path, self._content, content) and (awaited or not self._is_listed()):
            self._state = "uploading"
            raise self.busy
        self._content = content
        if single:
            self._replace_file(single)
        elif not pending:
            self._state = "committed"

    def _is_listed(self) -> bool:
        """Whether another writer has already appended to what this one committed."""
        current = manifests.load(self._layout)
        return bool(self._new and current and self._new.tags[-1] in current.tags)

    def _replace_file(self, upload: Upload) -> None:
        path = self.folder / self._layout.path.name
        if path.version() != self._target.replaces:
            raise self.busy
        # A request that has no answer may still take effect. The manifest is right either way.
        self._state = "unsure"
        try:
            upload.complete()
        except (ConflictError, FileNotFoundError):
            self._state = "pending"
            raise self.busy from None
        if upload.path != path:
            upload.path.rename(path)
        ours, content = path.version(), _encoded(self._new)
        assert content
        # A writer that came just before may have taken this one for dead.
        if not _swap(self._path, self._content, content) and path.version() == ours:
            self._path.put(content)
        self._state = "committed"

    def settle(self) -> None:
        """Follows the commit of the list of splits."""
        self._state = "committed"
        _swap(self._path, self._content, _encoded(self._new))

    def _settled(self) -> bytes | None:
        """Returns the manifest. A pending one is first made plain, one way or the other."""
        while True:
            content = documents.read(self._path)
            awaited = manifests.awaited_by(self._layout, content)
            if awaited is None:
                return content
            if isinstance(awaited, Replacing) or self._decide(awaited):
                _swap(self._path, content, _encoded(manifests.parse(self._layout, content)))

    def _decide(self, pending: Pending) -> bool:
        """If the commit has not been made, any change to the list keeps it from being made."""
        path = self.folder.at(pending.folder_of_list(self._layout).text) / LIST_NAME
        content = documents.read(path)
        listed = SplitList.parse(path, content)
        is_made = listed.commits.get(pending.name) == pending.commit
        return is_made or _swap(path, content, listed.to_json(secrets.token_hex(8)).encode())

    def _leftovers(self, token: str = "") -> tuple[list[str], list[Upload]]:
        """Returns the files and the uploads that one write, or any, has made for this output."""

        def is_ours(name: str) -> bool:
            found = self._layout.token_in(name)
            # What a user has made of a shard in use, such as an index, is the user's.
            is_derived = uploaded_tag(name) in in_use and not name.startswith(".")
            return bool(found) and token in ("", found) and not is_derived

        layout, in_use = self._layout, set(self.found.tags if self.found else ())
        prefixes = [f"{layout.stem}", f".{layout.stem}"] if layout.is_single_file else [""]
        uploads = [
            upload
            for prefix in prefixes
            for upload in self.folder.unfinished_uploads(prefix)
            if is_ours(upload.path.name) or (not token and upload.path == layout.path)
        ]
        return list(filter(is_ours, self.folder.names())), uploads

    def _clear_away(self) -> None:
        in_threads(Upload.abort, [upload for upload in self._target.started if upload.is_open])
        if self._state == "pending":
            self._settled()
        # A manifest that was sent without an answer may still arrive.
        if self._state in ("claimed", "unsure"):
            return
        if self._state == "committed":
            (names, uploads), current = self._stale, self._new
            names = [*names, *(self.found.file_names if self.found else ())]
        else:
            (names, uploads), current = self._leftovers(self._target.token), None
            # If the manifest is damaged, it lists nothing of this writer's.
            with contextlib.suppress(ValueError):
                current = manifests.load(self._layout)
        unused = set(names).difference(current.file_names if current else ())
        in_threads(Upload.abort, uploads)
        in_threads(UrlPath.remove_file, [self.folder / name for name in sorted(unused)])
