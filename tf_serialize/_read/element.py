"""What each element of a pass holds, and how decoded columns become such batches."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass

from tf_serialize._columns.decoding import ColumnReader, Cuts
from tf_serialize._columns.forms import Fillers, as_batches, fillers_for
from tf_serialize._native.passes import Order
from tf_serialize._native.records import Records
from tf_serialize._schema.catalog import Catalog
from tf_serialize._schema.column import Column
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Packer, Value, as_names

Pad = bool | Mapping[str, Value] | None


def unchanged(batch: dict[str, Value]) -> dict[str, Value]:
    return batch


@dataclass(frozen=True)
class Element:
    """A Reader's records and columns, with the options that `batches` and a Loader share."""

    records: Records
    catalog: Catalog
    columns: tuple[str, ...] | None
    defaults: Mapping[str, Value]
    label: str | tuple[str, ...] | None
    pad: Pad
    # Converts a NumPy batch, given by key, to another framework's arrays.
    convert: Callable[[dict[str, Value]], dict[str, Value]] = unchanged

    def records_for(self, order: Order) -> Records:
        return self.records.for_shuffling() if order.shuffle else self.records

    def plan(self) -> tuple[Mapping[str, Feature], Fillers, Packer]:
        """Returns the features to decode, their fillers, and the function that packs a batch."""
        record_type, pack = self.catalog.for_reading(self.columns, self.label)
        features = record_type.features
        return features, fillers_for(features, self.pad, self.defaults), pack

    def type_before_transform(self) -> RecordType:
        """Returns the type of the rows to read: `columns`, and any stored keys of `label`."""
        columns, keys = self.columns, self.catalog.keys
        if columns is not None:
            for name in as_names(self.label):
                columns += tuple(key for key in keys if f"{key}/".startswith(f"{name}/"))
        return self.catalog.for_reading(columns, None)[0]

    def check(self) -> None:
        """Makes an empty batch, so that a mistake in the options is raised at once."""
        features, fillers, _ = self.plan()
        columns = ColumnReader(self.records, list(features.values())).read(range(0))
        self.convert(as_batches(features, columns, [range(0)], fillers)[0])

    def batches(self, order: Order, cuts: Cuts) -> Generator[Value, None, None]:
        features, fillers, pack = self.plan()

        def finish(columns: Sequence[Column], bounds: Sequence[range]) -> list[Value]:
            batches = as_batches(features, columns, bounds, fillers)
            return [pack(self.convert(batch)) for batch in batches]

        reader = ColumnReader(self.records_for(order), list(features.values()))
        return reader.batches(order, cuts, finish)
