"""All that one write changes at its path: an output or its splits, which commit as one."""

from __future__ import annotations

import abc
import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from tf_serialize._base.text import option
from tf_serialize._commit.transaction import Transaction
from tf_serialize._format.layout import LIST_NAME, Layout
from tf_serialize._format.manifest import Manifest
from tf_serialize._format.splits import SplitList, SplitRule
from tf_serialize._fs.paths import FilePath
from tf_serialize._schema.record_type import RecordType
from tf_serialize._write.options import FileOptions
from tf_serialize._write.output import Output
from tf_serialize._write.staging import Staged, Staging

# The split name that means the path itself, with no split.
WHOLE = ""


class Written(NamedTuple):
    """The files that one source has staged, for each output that it goes to."""

    staged: Mapping[str, Sequence[Staged]]
    record_type: RecordType | None
    metadata: Mapping[str, Any] = {}  # The source's own metadata.


class Destination(abc.ABC):
    """A claimed path. Sources stage their shards there, and one commit makes them all appear.

    Making one refuses a write that could not be committed.

    Attributes:
      names: the splits that are written, or `WHOLE`.
    """

    def __init__(
        self, transaction: Transaction, options: FileOptions, names: Sequence[str]
    ) -> None:
        self._transaction, self.layout = transaction, transaction.layout
        self.options, self.names = options, names

    @property
    def earlier_type(self) -> RecordType | None:
        """The type of the records that an append adds to."""
        return None

    @abc.abstractmethod
    def staging(self, names: Sequence[str]) -> Staging:
        """Returns the staging for one source, which fills these splits."""

    @abc.abstractmethod
    def check(self, names: Sequence[str], record_type: RecordType | None) -> None:
        """Refuses a record type that cannot be written to these splits. None passes."""

    @abc.abstractmethod
    def commit(self, sources: Sequence[Written]) -> object: ...

    def _scratch(self) -> FilePath:
        needs_scratch = self.options.shuffle or self.options.splits
        return self._transaction.scratch() if needs_scratch else self.layout.folder


_Kind = TypeVar("_Kind", bound=Destination)


class Outputs(Destination):
    """An output with a manifest, or one for each split."""

    def __init__(
        self, transaction: Transaction, options: FileOptions, names: Sequence[str]
    ) -> None:
        super().__init__(transaction, options, names)
        layout = self.layout
        # Find the nearest existing folder first, since a claim creates the missing ones.
        self._nearest = layout.folder
        while self._nearest.is_local and not self._nearest.exists():
            self._nearest = self._nearest.parent
        root = Output(transaction, layout)
        self._outputs, self._listed, self._rule = {WHOLE: root}, SplitList(), None
        if not layout.is_single_file:
            path = layout.folder / LIST_NAME
            self._listed = SplitList.parse(path, transaction.found(layout, path))
        if options.splits:
            self._rule = SplitRule(dict(options.splits), options.seed, options.split_by)
        # Splits drawn by a rule overlap with anything else that was written from the same source.
        self._overlaps = bool(self._rule or self._listed.rule)
        if options.append:
            self._check_append()
        is_alone = WHOLE in names and (options.append or not self._overlaps)
        splits = [] if is_alone else [*names, *self._listed.names]
        splits = [name for name in dict.fromkeys(splits) if name != WHOLE]
        root.workspace.note_splits(splits)
        self._outputs |= {name: Output(transaction, layout.split(name)) for name in splits}
        if WHOLE in names and splits and not options.overwrite:
            raise FileExistsError(
                f"{layout.path} holds the splits {', '.join(splits)}; pass "
                f"{option('overwrite', True)} to replace them"
            )
        if not self._listed.names and WHOLE not in names:
            root.check_hides_nothing()
        self._removes_others = self._overlaps and not options.append
        for name, output in self._outputs.items():
            if name in names or self._removes_others:
                output.check_may_change(options)
            if name in names and options.append and (old := output.old):
                output.base = old
                options = options.appending_to(layout.path, old.compression, old.indexed)
        self.options = options

    def _check_append(self) -> None:
        path, listed, is_output = self.layout.path, self._listed, bool(self._outputs[WHOLE].old)
        if WHOLE in self.names and listed.names and not is_output:
            raise ValueError(
                f"{path} holds the splits {', '.join(listed.names)}; append to one of them, or "
                f"pass {option('splits')}"
            )
        if WHOLE not in self.names and self._overlaps and is_output:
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
        bases = [self._outputs[name].base for name in self.names]
        types = [base.record_type for base in bases if base and base.record_type]
        # A split that was appended to on its own may know more classes than the others.
        return max(types, key=lambda each: len(str(each.to_document())), default=None)

    def staging(self, names: Sequence[str]) -> Staging:
        outputs = {name: self._outputs[name] for name in sorted(names)}
        areas = {name: output.area() for name, output in outputs.items()}
        rows = sum(output.base.num_records for output in outputs.values() if output.base)
        return Staging(self.options, areas, self._scratch(), rows)

    def share(self) -> None:
        """Lets other users write the shards, if they may write to the path."""
        for output in self._outputs.values():
            output.workspace.share(self._nearest)

    def check(self, names: Sequence[str], record_type: RecordType | None) -> None:
        if self._rule:
            self._rule.check(record_type)
        for name in names if record_type else ():
            self._outputs[name].joined_type(record_type)

    def commit(self, sources: Sequence[Written]) -> dict[str, Manifest]:
        new: dict[str, Manifest] = {}
        changes = {
            name: output.removal() if self._removes_others else output.no_change()
            for name, output in self._outputs.items()
            if name not in self.names
        }
        for staged, record_type, metadata in sources:
            has_rows = any(each.num_records for own in staged.values() for each in own)
            self.check((), record_type)
            for name, own in staged.items():
                output = self._outputs[name]
                base = output.base if not has_rows else None
                joined = base.record_type if base else output.joined_type(record_type)
                new[name], changes[name] = output.with_shards(own, joined, metadata, self.options)
                if has_rows and not new[name].num_records:
                    warnings.warn(f"the split {name!r} has no rows", stacklevel=2)
        own_change = changes.pop(WHOLE)
        names = [name for name in self._outputs if name != WHOLE and changes[name].after]
        rule = self._rule or (self._listed.rule if self.options.append else None)
        self._transaction.commit(own_change, changes, SplitList(names, rule).to_document())
        return {name: new[name] for name in self.names}


def _checked_layout(path: FilePath, options: FileOptions) -> Layout:
    layout = (Layout.single(path) if options.single_file else Layout.of(path)).resolved()
    if layout.is_single_file and path.is_folder():
        raise IsADirectoryError(f"{path} is a folder, but the output is one file")
    if layout.folder.exists() and not layout.folder.is_folder():
        raise NotADirectoryError(
            f"{layout.folder} is a file, but the output needs a folder there. Only a path that "
            f"ends in .tfrecord, .tfrecords, .tfrec or .record, with or without .gz, is one file "
            f"without {option('single_file', True)}"
        )
    return layout


@contextlib.contextmanager
def open_destination(
    kind: Callable[[Transaction, FileOptions, Sequence[str]], _Kind],
    path: FilePath,
    options: FileOptions,
    own_splits: Sequence[str] = (),
) -> Iterator[_Kind]:
    """Claims a path. Unless the block commits, nothing is changed there.

    `own_splits` are those that the source already has.
    """
    layout = _checked_layout(path, options)
    options = options.checked(layout)
    if own_splits and (options.splits or layout.is_single_file):
        advice = f"leave out {option('splits')}" if options.splits else "name a folder"
        raise ValueError(f"the source has the splits {', '.join(own_splits)}, so {advice}")
    names = list(own_splits or options.splits or [WHOLE])
    with Transaction(layout, options.sync) as transaction:
        yield kind(transaction, options, names)
