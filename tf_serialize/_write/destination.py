"""All that one write changes at its path: an output or its splits, which commit as one.

Each split first puts its files in place under a pending manifest, which stands for the earlier
output until the folder's list of splits names this commit. Replacing that list commits them all.
"""

from __future__ import annotations

import contextlib
import hashlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tf_serialize._base.text import option
from tf_serialize._format import manifest as manifests
from tf_serialize._format.bucket_commit import BucketTransaction
from tf_serialize._format.commit import Transaction
from tf_serialize._format.layout import Layout
from tf_serialize._format.manifest import Manifest
from tf_serialize._format.splits import LIST_NAME, Pending, SplitList, SplitRule
from tf_serialize._fs.paths import FilePath
from tf_serialize._schema.record_type import RecordType
from tf_serialize._write.options import FileOptions
from tf_serialize._write.output import Output
from tf_serialize._write.staging import Staged, Staging

# What stands for the path itself, among the names of splits.
WHOLE = ""


class Written(NamedTuple):
    """What one source has left, for each of the outputs that it goes to."""

    staged: Mapping[str, Sequence[Staged]]
    record_type: RecordType | None


class Destination:
    def __init__(
        self,
        layout: Layout,
        options: FileOptions,
        names: Sequence[str],
        stack: contextlib.ExitStack,
    ) -> None:
        """Claims the outputs with these names, until the stack is closed."""

        def claim(own: Layout) -> Output:
            return Output(own, options.sync, stack)

        # A claim makes the folders above it, so this is found first.
        self._nearest = layout.folder
        while self._nearest.is_local and not self._nearest.exists():
            self._nearest = self._nearest.parent
        self.layout, self.names, self._root = layout, names, claim(layout)
        self._listed = SplitList() if layout.is_single_file else SplitList.load(layout.folder)
        self._rule = None
        if options.splits:
            self._rule = SplitRule(dict(options.splits), options.seed, options.split_by)
        # Splits that were drawn from one source overlap with whatever else was made of it.
        earlier = [WHOLE, *self._listed.names] if self._rule or self._listed.rule else []
        if options.append:
            self._check_append(earlier)
        involved = dict.fromkeys([*names, *earlier * (not options.append)])
        if splits := [name for name in involved if name != WHOLE]:
            self._root.transaction.note_splits(splits)
        self._outputs = {
            name: claim(Layout.of(layout.folder / name).resolved()) if name else self._root
            for name in involved
        }
        if WHOLE in names and splits and not options.overwrite:
            raise FileExistsError(
                f"{layout.path} holds the splits {', '.join(splits)}; pass "
                f"{option('overwrite', True)} to replace them"
            )
        # A path that cannot be written is refused before any work is done.
        old = {name: output.earlier(options) for name, output in self._outputs.items()}
        for name, manifest in old.items():
            if manifest is None and name not in names:
                del self._outputs[name]
            elif manifest and options.append:
                self._outputs[name].base = manifest
                options = options.appending_to(layout.path, manifest.compression, manifest.indexed)
        self.options = options

    def _check_append(self, earlier: Sequence[str]) -> None:
        path, listed = self.layout.path, self._listed
        if WHOLE in self.names and listed.names and not self.layout.manifest_path.exists():
            raise ValueError(
                f"{path} holds the splits {', '.join(listed.names)}; append to one of them, or "
                f"pass {option('splits')}"
            )
        if WHOLE not in self.names and earlier and manifests.load(self.layout):
            raise ValueError(f"{path} is an output with no splits, so none can be appended to it")
        rules = (listed.rule, self._rule)
        if listed.names and any(rule and rule.split_by for rule in rules) and rules[0] != rules[1]:
            was = f"split by {vars(listed.rule)}" if listed.rule else "not split by a feature"
            raise ValueError(
                f"{path} was {was}. An append needs the same {option('splits')}, {option('seed')} "
                f"and {option('split_by')}, or a group could land in two splits"
            )

    @property
    def earlier_type(self) -> RecordType | None:
        """The type of the records that an append adds to."""
        bases = [self._outputs[name].base for name in self.names]
        types = [base.record_type for base in bases if base and base.record_type]
        # A split that was appended to on its own may know more classes than the others.
        return max(types, key=lambda each: len(str(each.to_document())), default=None)

    def staging(self, names: Sequence[str], is_typed: bool) -> Staging:
        """Unless the source `is_typed`, its schema may grow so that it must be written again."""
        outputs = {name: self._outputs[name] for name in sorted(names)}
        folders = {name: output.transaction.folder for name, output in outputs.items()}
        rows = sum(output.base.num_records for output in outputs.values() if output.base)
        arranges = self.options.shuffle or self.options.splits
        transaction = self._root.transaction
        scratch = transaction.scratch() if arranges else transaction.folder
        targets = {
            name: output.transaction.target(
                len(output.base.shards) if output.base else 0, not is_typed
            )
            for name, output in outputs.items()
            if isinstance(output.transaction, BucketTransaction)
        }
        return Staging(self.options, folders, scratch, rows, targets)

    def share(self) -> None:
        """Lets other users write the shards, if they may write to the path."""
        for output in self._outputs.values():
            if isinstance(output.transaction, Transaction):
                output.transaction.share(self._nearest)

    def check(self, names: Sequence[str], record_type: RecordType | None) -> None:
        """Refuses records of this type, if it is known, before they are written."""
        if self._rule:
            self._rule.check(record_type)
        for name in names if record_type else ():
            self._outputs[name].joined_type(record_type)

    def commit(self, sources: Sequence[Written]) -> dict[str, Manifest]:
        new: dict[str, Manifest] = {}
        for staged, record_type in sources:
            counts = {name: sum(s.num_records for s in own) for name, own in staged.items()}
            has_rows = any(counts.values())
            if self._rule:
                self._rule.check(record_type)
            for name, own in staged.items():
                output = self._outputs[name]
                base = output.base if not has_rows else None
                joined = base.record_type if base else output.joined_type(record_type)
                new[name] = output.prepare(own, joined, self.options)
                if has_rows and not new[name].num_records:
                    warnings.warn(f"the split {name!r} has no rows", stacklevel=2)
        if not self.layout.is_single_file:
            content = self._root.transaction.watch(LIST_NAME)
            if SplitList.parse(self.layout.folder / LIST_NAME, content) != self._listed:
                raise BlockingIOError(f"another writer has changed {self.layout.path}")
        if list(self._outputs) == [WHOLE] and not self._listed.rule:
            self._root.publish(new[WHOLE], self.options)
        else:
            self._commit_as_one(new)
        return {name: new[name] for name in self.names}

    def _commit_as_one(self, new: Mapping[str, Manifest]) -> None:
        listed, root = self._listed, self._root.transaction
        content = [listed.to_json() * self.options.append, *(m.to_json() for m in new.values())]
        commit = hashlib.sha256("".join(content).encode()).hexdigest()[:16]
        for name, output in self._outputs.items():
            pending = Pending.of(output.layout, self.layout, name, commit)
            output.publish(new.get(name), self.options, pending)
        kept = [name for name in listed.names if name not in self._outputs]
        kept *= self.options.append or not (self._rule or listed.rule)
        names = list(dict.fromkeys(name for name in [*self.names, *kept] if name != WHOLE))
        rule = self._rule or (listed.rule if self.options.append or not names else None)
        commits = listed.commits | dict.fromkeys(self._outputs, commit)
        root.replace(LIST_NAME, SplitList(names, rule, commits).to_json())
        for output in self._outputs.values():
            output.transaction.settle()
        if not names:
            (self.layout.folder / LIST_NAME).remove()


def _checked_layout(path: FilePath, options: FileOptions) -> Layout:
    layout = (Layout.single(path) if options.single_file else Layout.of(path)).resolved()
    if not layout.is_single_file and path.name.endswith((".record", ".tfrec")):
        warnings.warn(
            f"{path} will be a folder of shards; {option('single_file', True)} makes it one file",
            stacklevel=2,
        )
    if layout.is_single_file and path.is_folder():
        raise IsADirectoryError(f"{path} is a folder, but the output is one file")
    if layout.folder.exists() and not layout.folder.is_folder():
        raise NotADirectoryError(
            f"{layout.folder} is a file, but the output needs a folder there. Only a path that "
            f"ends in .tfrecord or .tfrecords, with or without .gz, is one file without "
            f"{option('single_file', True)}"
        )
    return layout


@contextlib.contextmanager
def open_destination(
    path: FilePath, options: FileOptions, own_splits: Sequence[str] = ()
) -> Iterator[Destination]:
    """Claims a path. Unless the block commits, nothing is changed there.

    `own_splits` are those that the source already has.
    """
    layout = _checked_layout(path, options)
    options = options.checked(layout)
    if own_splits and (options.splits or layout.is_single_file):
        advice = f"leave out {option('splits')}" if options.splits else "name a folder"
        raise ValueError(f"the source has the splits {', '.join(own_splits)}, so {advice}")
    names = list(own_splits or options.splits or [WHOLE])
    with contextlib.ExitStack() as stack:
        # The splits' hidden folders lie inside the path, so it is made before there is any data.
        if WHOLE not in names and not layout.folder.exists():
            stack.callback(layout.folder.remove_if_empty)
        yield Destination(layout, options, names, stack)
