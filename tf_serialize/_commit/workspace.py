"""The verbs that a kind of storage supplies to the commit."""

from __future__ import annotations

import abc
import secrets

from tf_serialize._format.layout import Layout
from tf_serialize._format.pending import Pending
from tf_serialize._fs.paths import FilePath


class Workspace(abc.ABC):
    """One writer's place at one output.

    Attributes:
      folder: the work folder, in which files wait for the switch.
      names_shards: whether shards skip that folder, and get final names that hold the `token`.
      replaced: the names of the old files that the commit replaces, once that is known.
    """

    names_shards = False

    def __init__(self, layout: Layout, hidden: FilePath) -> None:
        self.layout = layout
        self.token = layout.token(secrets.token_hex(4))
        self.folder = hidden / self.token
        self.replaced: set[str] = set()

    @abc.abstractmethod
    def swap(self, path: FilePath, expected: bytes | None, content: bytes | None) -> bool:
        """Replaces a document in one step, unless it has changed. Returns whether it has."""

    @abc.abstractmethod
    def propose(self, path: FilePath, expected: bytes | None, pending: Pending) -> bool:
        """Makes a commit's first `swap` of a document. The staged files must be whole."""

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
        """Records the splits at work, so that after a kill the next writer clears them too."""

    def take_over(self) -> None:  # noqa: B027
        """Deletes dead writers' files. Call it once any unfinished commit has been tidied."""

    def keep_rights(self, old: list[FilePath]) -> None:  # noqa: B027
        """Makes what this writer stages and commits no more open than any of these files."""

    def begin(self) -> None:  # noqa: B027
        """Marks the write as begun. Call it before staging a file that a manifest will list."""

    def share(self, above: FilePath) -> None:  # noqa: B027
        """Lets whoever may write to the output, or else to the folder `above`, stage files."""

    def abandon(self) -> None:  # noqa: B027
        """Ends the claim, and leaves the staged files to the next writer."""

    def has_orphans(self) -> bool:
        """Whether a finished write has left shards with a token, and their manifest is gone."""
        return False
