"""The commit's verbs on an object store.

Nothing is locked, so writers work side by side until one commits. A store cannot rename, so the
shards of a folder go up under their final names, which hold the writer's token.
"""

from __future__ import annotations

from dataclasses import replace

from tf_serialize._commit.workspace import Workspace
from tf_serialize._format import documents
from tf_serialize._format import manifest as manifests
from tf_serialize._format.layout import Layout, uploaded_tag
from tf_serialize._format.pending import OPEN, Pending
from tf_serialize._fs.paths import FilePath, in_threads
from tf_serialize._fs.url_path import ConflictError, UrlPath

# It is the first file in a work folder. A rival stops the folder's owner by changing it.
CLAIM = "claim"
_BEGUN, _STOPPED = b"A write has begun here.", b"Another write has stopped this one."


def _url(path: FilePath) -> UrlPath:
    assert isinstance(path, UrlPath)
    return path


class UrlWorkspace(Workspace):
    def __init__(self, layout: Layout) -> None:
        super().__init__(layout, layout.hidden_inside)
        self.names_shards = not layout.is_single_file
        self._has_begun = False
        # The writers that cannot commit once this one has, and the shards that were in use then.
        self._rivals: set[str] = set()
        self._earlier_tags: set[str] = set()
        # A request that got no answer may still take effect, so the staged files must stay.
        self._is_unsure = False

    def begin(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            (self.folder / CLAIM).put(_BEGUN)

    def swap(self, path: FilePath, expected: bytes | None, content: bytes | None) -> bool:
        # In this order, a change between the two look-ups fails the condition.
        version = "" if expected is None else _url(path).version()
        if documents.read(path) != expected:
            return False
        was_unsure, self._is_unsure = self._is_unsure, True
        try:
            _url(path).replace(version, content)
            is_swapped = True
        except (ConflictError, FileNotFoundError):
            # The driver sends a request again if its answer is lost, and then that is refused.
            is_swapped = documents.read(path) == content
        self._is_unsure = was_unsure
        return is_swapped

    def _tags_in_use(self) -> set[str]:
        manifest = manifests.load(self.layout)
        return set(manifest.tags if manifest else ())

    def propose(self, path: FilePath, expected: bytes | None, pending: Pending) -> bool:
        stays_as_it_is = expected is not None and documents.encode(pending.after) == expected
        if path != self.layout.manifest_path or stays_as_it_is:
            return self.swap(path, expected, pending.encode())
        # Whoever has begun by now started from the old manifest.
        at_work = self.folder.parent.names()
        tokens = map(self.layout.token_in, self.layout.folder.names())
        self._rivals = {*at_work, *filter(None, tokens)}
        if expected is None:
            return self._create(path, pending, set(at_work) - {self.token})
        self._earlier_tags = self._tags_in_use()
        return self.swap(path, expected, pending.encode())

    def _create(self, path: FilePath, pending: Pending, rivals: set[str]) -> bool:
        """Proposes a document where there is none. Returns whether it could.

        A rival may have committed without leaving a manifest. So the writer first holds the place
        with an open document, and only then checks.
        """
        opened = replace(pending, state=OPEN).encode()
        if not self.swap(path, None, opened):
            return False
        if self._has_begun and documents.read(self.folder / CLAIM) != _BEGUN:
            return False
        arriving = dict(pending.arriving)
        if arriving and (arriving.keys() - self.replaced) & set(path.parent.names()):
            return False
        if pending.after is None:
            in_threads(lambda token: (self.folder.parent / token / CLAIM).put(_STOPPED), [*rivals])
            # After a kill, no later commit need come here to clear the files that are not used.
            unused = set(self.folder.names()).difference(arriving.values())
            self.discard([self.folder / name for name in unused])
        return pending.state == OPEN or self.swap(path, opened, pending.encode())

    def move_in(self, staged: FilePath) -> None:
        # A rival that loses its work folder then has nothing to move, or else fails in `_create`.
        if not self.layout.manifest_path.exists():
            self._rivals = set(self.folder.parent.names())
        staged.rename(self.layout.path)

    def discard(self, paths: list[FilePath]) -> None:
        in_threads(lambda path: _url(path).remove(), paths)

    def has_orphans(self) -> bool:
        tokens = set(filter(None, map(self.layout.token_in, self.layout.folder.names())))
        return not all((self.folder.parent / token / CLAIM).exists() for token in tokens)

    def release(self, is_committed: bool) -> None:
        if self._is_unsure and not is_committed:
            return
        tokens = {self.token, *self._rivals} if is_committed else {self.token}
        folder, in_use = _url(self.layout.folder), self._earlier_tags | self._tags_in_use()

        def is_unused(name: str) -> bool:
            return self.layout.token_in(name) in tokens and uploaded_tag(name) not in in_use

        work_folders = [_url(self.folder.parent / token) for token in tokens]
        uploads = [each for each in folder.unfinished_uploads() if is_unused(each.path.name)]
        for own in in_threads(lambda path: path.unfinished_uploads(), work_folders):
            uploads += own
        in_threads(lambda upload: upload.abort(), uploads)
        self.discard([folder / name for name in folder.names() if is_unused(name)])
        # These go last, since they tell a killed write's shards from orphans.
        self.discard([path / name for path in work_folders for name in path.names()])
        for path in (*work_folders, self.folder.parent):
            path.remove_if_empty()
