"""A TFDS folder as the destination of a write: the shards of all splits, and TFDS's own files."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

import tensorflow_datasets as tfds

from tf_serialize._base.text import option
from tf_serialize._commit.transaction import Change, Transaction
from tf_serialize._fs.paths import FilePath
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Value
from tf_serialize._tfds_folder import folder as tfds_folder
from tf_serialize._tfds_folder.folder import FEATURES_NAME, INFO_NAME
from tf_serialize._write.destination import Destination, Written
from tf_serialize._write.draining import drain, naming_split, staged_rows
from tf_serialize._write.options import FileOptions
from tf_serialize._write.staging import Staged, Staging, StagingArea
from tf_serialize.tfds._conversion import converted
from tf_serialize.tfds._features import features_of, in_tfds_encoding, with_bare_files
from tf_serialize.tfds._images import ImageCheck


def _check_supervised_keys(keys: Value, features: tfds.features.FeaturesDict) -> None:
    if isinstance(keys, str):
        if keys not in features:
            raise ValueError(f"`supervised_keys` names {keys!r}; there are {sorted(features)}")
    elif keys is not None:
        for key in keys.values() if isinstance(keys, Mapping) else keys:
            _check_supervised_keys(key, features)


def _replaced_files(folder: FilePath, overwrite: bool) -> list[str]:
    """Returns the files of the dataset that is in a folder, with its info first."""
    names = [name for name in folder.names() if not name.startswith(".")]
    old = tfds_folder.load(folder, names)
    if names and old is None:
        raise FileExistsError(
            f"{folder} is not empty, and holds no TFDS dataset. Only the files of one are ever "
            "overwritten, so empty it yourself or choose another path"
        )
    if old is None:
        return []
    if not overwrite:
        raise FileExistsError(f"{folder} exists; pass {option('overwrite', True)} to replace it")
    is_listed = {*old.shards, FEATURES_NAME, "metadata.json"}.__contains__
    return [INFO_NAME, *(n for n in names if is_listed(n) or n.endswith(".labels.txt"))]


class TfdsDestination(Destination):
    def __init__(
        self,
        transaction: Transaction,
        options: FileOptions,
        names: Sequence[str],
        *,
        dataset: str,
        supervised_keys: Value,
    ) -> None:
        super().__init__(transaction, options, names)
        self._dataset, self._supervised_keys = dataset, supervised_keys
        self._workspace = transaction.claim(self.layout)
        # From here on, a rival that commits first stops this writer.
        self._workspace.begin()
        self._replaced = _replaced_files(self.layout.folder, options.overwrite)

    def staging(self, names: Sequence[str]) -> Staging:
        (name,) = names
        areas = {name: StagingArea(self.layout, self._workspace.folder)}
        return Staging(self.options, areas, self._scratch()).for_attempt(name)

    def check(self, names: Sequence[str], record_type: RecordType | None) -> None:
        if record_type:
            features = features_of(with_bare_files(record_type)[0])
            _check_supervised_keys(self._supervised_keys, features)

    def _common_type(self, sources: Sequence[Written]) -> RecordType:
        first = sources[0].record_type
        for split, (staged, record_type, _) in zip(self.names, sources, strict=True):
            if record_type is None:
                raise ValueError(
                    f"the split {split!r} holds ready records, whose features are unknown"
                )
            if not staged[split][0].num_records:
                raise ValueError(f"the split {split!r} is empty, which TFDS cannot read")
            # Only now is it known whether any row was missing.
            self.check([split], record_type)
            if first and record_type.map(in_tfds_encoding) != first.map(in_tfds_encoding):
                raise ValueError(
                    f"the split {split!r} differs from the first:\n{record_type}\n{first}"
                )
        assert first
        return with_bare_files(first)[0]

    def _in_tfds_form(self, split: str, written: Written, checks: dict[str, ImageCheck]) -> Staged:
        staging, (staged,) = self.staging([split]), written.staged[split]
        source = converted(staged_rows(written, staging), checks)
        if source is None:
            return staged
        with naming_split(split):
            again = drain(source, staging.for_attempt("converted").unshuffled(), None)
        self._workspace.discard([shard.files["shard"] for shard in staged.shards])
        return again.staged[split][0]

    def _staged_documents(
        self, features: tfds.features.FeaturesDict, splits: Sequence[tfds.core.SplitInfo]
    ) -> dict[str, FilePath]:
        """Has TFDS write its own files. It looks for its info first, so that comes last."""
        local, files = self._transaction.scratch() / "metadata", {}
        version = self.layout.path.name
        version = version if tfds.core.Version.is_valid(version) else "1.0.0"
        identity = tfds.core.DatasetIdentity(
            self._dataset, tfds.core.Version(version), local.text, ""
        )
        info = tfds.core.DatasetInfo(
            builder=identity, features=features, supervised_keys=self._supervised_keys
        )
        info.set_file_format("tfrecord")
        info.set_splits(tfds.core.SplitDict(splits))
        os.mkdir(local.text)
        info.write_to_directory(local.text)
        for name in sorted(local.names(), key=lambda name: name == INFO_NAME):
            files[name] = self._workspace.folder / name
            files[name].put((local / name).read_bytes())
            files[name].flush()
        return files

    def commit(self, sources: Sequence[Written]) -> None:
        record_type = self._common_type(sources)
        images = (key for key, f in record_type.features.items() if f.info.get("media") == "Image")
        checks = {key: ImageCheck() for key in images}
        files: dict[str, FilePath] = {}
        splits = []
        for split, written in zip(self.names, sources, strict=True):
            shards = self._in_tfds_form(split, written, checks).shards
            for number, shard in enumerate(shards):
                name = f"{self._dataset}-{split}.tfrecord-{number:05}-of-{len(shards):05}"
                files[name] = shard.files["shard"]
            lengths = [shard.summary.records for shard in shards]
            splits.append(tfds.core.SplitInfo(split, lengths, sum(s.summary.size for s in shards)))
        deep = [key for key, check in checks.items() if check.is_deep]
        files |= self._staged_documents(features_of(record_type, deep), splits)
        # TFDS has no use for a manifest, so there is one only until the files are in place.
        self._transaction.commit(Change(None, files, self._replaced))
