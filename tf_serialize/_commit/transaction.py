"""The one commit protocol: stage, switch in one step, and tidy up. See `_commit` for the proof."""

from __future__ import annotations

import contextlib
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tf_serialize._commit.local_workspace import LocalWorkspace, scratch_folder
from tf_serialize._commit.url_workspace import UrlWorkspace
from tf_serialize._commit.workspace import Workspace
from tf_serialize._format import documents
from tf_serialize._format.documents import Document
from tf_serialize._format.layout import LIST_NAME, Layout
from tf_serialize._format.pending import (
    MADE,
    OPEN,
    VOID,
    Pending,
    listed_files,
    standing_in_version_2,
)
from tf_serialize._fs.paths import FilePath

# How often a writer starts over because others keep changing a document that it wants to settle.
_TRIES = 20


class Change(NamedTuple):
    """What a commit makes of one document and the files that it lists."""

    after: Document | None
    # The final name of each new file, and where it has been staged. They arrive in this order.
    files: Mapping[str, FilePath] = {}
    # The files that the old document lists, and the new one does not.
    replaces: Sequence[str] = ()


class Transaction:
    """All that one write changes at a path. Unless it commits, leaving it changes nothing."""

    def __init__(self, layout: Layout, sync: bool) -> None:
        layout.path.check_writable()
        self.layout, self._sync, self._process = layout, sync, os.getpid()
        self.busy = BlockingIOError(f"another writer has changed {layout.path}")
        self._workspaces: dict[Layout, Workspace] = {}
        # Each document as it was when it was claimed. The commit fails if one has changed since.
        self._found: dict[tuple[Layout, FilePath], bytes | None] = {}
        self._scratch: FilePath | None = None
        self._cleanup = contextlib.ExitStack()
        self._has_proposed = self._is_made = False

    def __enter__(self) -> Transaction:
        return self

    def _workspace(self, layout: Layout) -> Workspace:
        if layout not in self._workspaces:
            is_local = layout.folder.is_local
            workspace = LocalWorkspace(layout, self._sync) if is_local else UrlWorkspace(layout)
            self._workspaces[layout] = workspace
        return self._workspaces[layout]

    def claim(self, layout: Layout) -> Workspace:
        """Returns this writer's place at an output, once any unfinished commit there is tidied."""
        workspace, paths = self._workspace(layout), [layout.manifest_path]
        if (layout, layout.manifest_path) in self._found:
            return workspace
        if layout == self.layout and not layout.is_single_file:
            paths.append(layout.folder / LIST_NAME)
        for path in paths:
            self._found[layout, path] = self._settled(layout, path)
        for name in workspace.noted_splits():
            # A split that cannot be claimed is put right by its next writer.
            with contextlib.suppress(OSError):
                self.claim(layout.split(name))
        workspace.take_over()
        # A new split takes after what was at the path.
        workspace.keep_rights(self._old_files(layout) or self._old_files(self.layout))
        return workspace

    def _old_files(self, layout: Layout) -> list[FilePath]:
        """Returns the documents that were found at an output, and the files that they list."""
        files = [layout.path] if layout.is_single_file else []
        for (owner, path), content in self._found.items():
            if owner == layout and content:
                files.append(path)
                # Whoever parses the document reports its damage. It may also be another tool's.
                with contextlib.suppress(ValueError), documents.parsed(path, content) as document:
                    files += [layout.folder / name for name in listed_files(document)]
        return files

    def found(self, layout: Layout, path: FilePath) -> bytes | None:
        self.claim(layout)
        return self._found[layout, path]

    def scratch(self) -> FilePath:
        """Returns a local folder for temporary files, which the next writer clears after a kill."""
        if self.layout.folder.is_local:
            return self.claim(self.layout).folder
        if self._scratch is None:
            self._scratch = self._cleanup.enter_context(scratch_folder(self.layout.path.text))
        return self._scratch

    def _pending(self, layout: Layout, path: FilePath, change: Change) -> Pending:
        folder, content = layout.folder, self.found(layout, path)
        arriving = {name: at.name for name, at in change.files.items() if at != folder / name}
        present = set(folder.names()) if arriving else set()
        if foreign := sorted(present.intersection(arriving).difference(change.replaces)):
            raise FileExistsError(f"{folder / foreign[0]} is in the way, and is not ours")
        workspace = self.claim(layout)
        workspace.replaced.update(change.replaces)
        workspace.keep_rights([folder / name for name in change.replaces])
        return Pending(
            commit=self._workspace(self.layout).token,
            before=json.loads(content) if content else None,
            after=change.after,
            work_folder=folder.way_to(workspace.folder),
            arriving=list(arriving.items()),
            leaving=[name for name in change.replaces if name not in change.files],
        )

    def commit(
        self, own: Change, splits: Mapping[str, Change] = {}, listed: Document | None = None
    ) -> None:
        """Changes the path's `own` manifest and, with `splits`, theirs and their list."""
        root, path = self.claim(self.layout), self.layout.manifest_path
        list_path = self.layout.folder / LIST_NAME
        has_list = not self.layout.is_single_file
        if has_list and documents.read(list_path) != self.found(self.layout, list_path):
            raise self.busy
        opened = replace(self._pending(self.layout, path, own), splits=list(splits))
        made = replace(opened, state=MADE)
        members = zip(
            _members(self.layout, list(splits)), [*splits.values(), Change(listed)], strict=False
        )
        others = {member: self._pending(*member, change) for member, change in members}

        self._has_proposed = True
        if others:
            self._propose(self.layout, path, opened)
            for (layout, other), pending in others.items():
                self._propose(layout, other, replace(pending, primary=layout.folder.way_to(path)))
            is_made = root.swap(path, opened.encode(), made.encode())
        else:
            is_made = root.propose(path, self.found(self.layout, path), made)
        if not is_made and not self._has_been_built_on():
            raise self.busy
        self._is_made = True

    def commit_file(self, staged: FilePath) -> None:
        """Commits one file that gets no manifest, so that its own move is the switch."""
        self.claim(self.layout).move_in(staged)
        self._is_made = True

    def _propose(self, layout: Layout, path: FilePath, pending: Pending) -> None:
        if not self._workspace(layout).propose(path, self.found(layout, path), pending):
            raise self.busy

    def _has_been_built_on(self) -> bool:
        """Returns whether a switch whose answer was lost was made, and has been appended to."""
        commit = self._workspace(self.layout).token
        return any(
            self._workspace(layout).token.encode() in (self._settled(layout, path, commit) or b"")
            for layout, path in self._found
        )

    def _settled(self, layout: Layout, path: FilePath, only: str | None = None) -> bytes | None:
        """Returns a document, once any commit, or `only` that one, has been finished or undone."""
        workspace = self._workspace(layout)
        for _ in range(_TRIES):
            content = documents.read(path)
            if content is None or not documents.is_pending(content):
                return content
            with documents.parsed(path, content) as document:
                pending, standing = Pending.of(document), standing_in_version_2(layout, document)
            if pending and only not in (None, pending.commit):
                return content
            if pending is None:
                workspace.swap(path, content, documents.encode(standing))
            elif pending.primary:
                _refuse_lack(path, content, pending, pending.is_made(path))
                root = Layout(path.parent.follow(pending.primary).parent)
                self._settled(root, root.manifest_path, pending.commit)
                # The primary is tidied last. So if this is still pending, it was never switched.
                self._tidy(layout, path, pending.commit, is_made=False)
            elif pending.state == OPEN:
                # After this, its writer can no longer make the switch.
                workspace.swap(path, content, replace(pending, state=VOID).encode())
            else:
                for member in [*_members(layout, pending.splits), (layout, path)]:
                    self._tidy(*member, pending.commit, pending.state == MADE)
        raise self.busy

    def _tidy(self, layout: Layout, path: FilePath, commit: str, is_made: bool) -> None:
        """Finishes or undoes a commit at one document. A later writer can repeat any step."""
        workspace, content = self._workspace(layout), documents.read(path)
        pending = Pending.parse(path, content)
        if pending is None or pending.commit != commit:
            return
        _refuse_lack(path, content, pending, is_made)
        folder, staged = layout.folder, pending.still_staged(path)
        if is_made and pending.after is None:
            # With no manifest, the last file to arrive says that all are there. Its old one would
            # pass off a mixture as whole.
            workspace.discard(
                [folder / name for name, _ in pending.arriving[-1:] if name in staged]
            )
        if is_made:
            workspace.discard([folder / name for name in pending.leaving])
            for name, file in staged.items():
                try:
                    file.rename(folder / name)
                except OSError:
                    # Another writer may be tidying too.
                    if file.exists():
                        raise
        elif pending.before is None and folder.is_local:
            # A new folder has brought its files along.
            workspace.discard([folder / name for name, _ in pending.arriving if name not in staged])
        standing = pending.after if is_made else pending.before
        workspace.swap(path, content, documents.encode(standing))

    def _is_overtaken(self) -> bool:
        """Whether a rival has made this writer fail, as it can in any step."""
        with contextlib.suppress(OSError):
            if any(workspace.is_stopped() for workspace in self._workspaces.values()):
                return True
            # On an object store, the writer that commits aborts the uploads of the others.
            return not self._has_proposed and any(
                documents.read(path) != content for (_, path), content in self._found.items()
            )
        return False

    def _finish(self) -> None:
        """Tidies this writer's own commit, whether that was made or not, and ends its claims."""
        claimed = list(self._workspaces.values())
        try:
            for member in self._found if self._has_proposed else ():
                self._settled(*member, only=self._workspace(self.layout).token)
            # The path's own workspace goes last, since it tells the next writer of the others.
            while claimed:
                claimed.pop().release(self._is_made)
        finally:
            for workspace in claimed:
                self._cleanup.callback(workspace.abandon)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A forked child that ends must not clear away what its parent is writing.
        if os.getpid() != self._process:
            return
        may_have_lost = isinstance(error, OSError) and not isinstance(error, BlockingIOError)
        has_lost = may_have_lost and self._is_overtaken()
        try:
            with self._cleanup:
                self._finish()
        except (OSError, ValueError, RuntimeError) as failure:
            if error is None:
                warnings.warn(
                    f"{self.layout.path} is written, but the next write there must finish tidying "
                    f"it up: {failure}",
                    stacklevel=2,
                )
        if has_lost:
            raise self.busy from error


def _refuse_lack(path: FilePath, content: bytes | None, pending: Pending, is_made: bool) -> None:
    """Raises if the output lacks its staged files, unless a rival has tidied it meanwhile."""
    if (lack := pending.lack(path, is_made)) and documents.read(path) == content:
        raise lack


def _members(root: Layout, splits: Sequence[str]) -> list[tuple[Layout, FilePath]]:
    """Returns the other documents of a commit, each with the output that it belongs to."""
    if not splits:
        return []
    layouts = map(root.split, splits)
    return [
        *((layout, layout.manifest_path) for layout in layouts),
        (root, root.folder / LIST_NAME),
    ]
