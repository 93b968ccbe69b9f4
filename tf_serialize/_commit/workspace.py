"""The verbs that a kind of storage supplies to the commit."""

from __future__ import annotations

import abc
import secrets

from tf_serialize._format.layout import Layout, digest
from tf_serialize._format.pending import Pending
from tf_serialize._fs.paths import FilePath


def hidden_beside(layout: Layout) -> FilePath:
    # The name is a digest, which a pattern such as *.tfrecord* cannot match.
    name = layout.manifest_path.name if layout.is_single_file else layout.path.name
    return layout.path.parent / f".tfs-{digest(name)}"


def hidden_inside(layout: Layout) -> FilePath:
    return hidden_beside(layout) if layout.is_single_file else layout.path / f".tfs-{digest('')}"


class Workspace(abc.ABC):
    """One writer's place at one output.

    Attributes:
      folder: the work folder, in which files wait for the switch.
      names_shards: whether shards skip that folder, and get final names that hold the `token`.
    """

    names_shards = False

    def __init__(self, layout: Layout, hidden: FilePath) -> None:
        self.layout = layout
        self.token = layout.token(secrets.token_hex(4))
        self.folder = hidden / self.token

    @abc.abstractmethod
    def swap(self, path: FilePath, expected: bytes | None, content: bytes | None) -> bool:
        """Replaces a document in one step, unless it has changed. Returns whether it has."""

    @abc.abstractmethod
    def propose(self, path: FilePath, expected: bytes | None, pending: Pending) -> bool:
        """Is the first `swap` of a document in a commit. The staged files are whole by then."""

    @abc.abstractmethod
    def move_in(self, staged: FilePath) -> None:
        """Puts a staged file that no manifest will list at the output's path, in one step."""

    @abc.abstractmethod
    def discard(self, paths: list[FilePath]) -> None:
        """Removes those of the files that are there."""

    @abc.abstractmethod
    def release(self, is_committed: bool) -> None:
        """Removes what this writer has staged and no manifest lists, and ends its claim."""

    # A kind of storage may have nothing to do for the verbs below.

    def is_stopped(self) -> bool:
        """Whether a later writer has taken this one's place."""
        return False

    def noted_splits(self) -> list[str]:
        """Returns the splits at which this output's earlier writers were at work."""
        return []

    def note_splits(self, names: list[str]) -> None:  # noqa: B027
        """After a kill, the next writer of this path then clears these splits' leftovers too."""

    def take_over(self) -> None:  # noqa: B027
        """Follows the tidying of any unfinished commit, and so may clear earlier writers' files."""

    def begin(self) -> None:  # noqa: B027
        """Precedes the first staged file that a manifest will list."""

    def share(self, above: FilePath) -> None:  # noqa: B027
        """Lets whoever may write to the output, or else to the folder `above`, stage files."""

    def abandon(self) -> None:  # noqa: B027
        """Ends the claim, and leaves the staged files to the next writer."""

    def has_orphans(self) -> bool:
        """Whether a finished write has left shards with a token, and their manifest is gone."""
        return False
