"""Nested dicts and tuples: their flat keys, and their form without the values."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tf_serialize._base.text import option

# What a user gives or gets: arrays, tensors, tables or Python values, in dicts and tuples.
Value = Any
# Puts values, given by key, into their structure.
Packer = Callable[[Mapping[str, Value]], Value]

MAX_DEPTH = 32
MAX_FEATURES = 65536
_KERAS_NAMES = ("x", "y", "sample_weight")


@dataclass(frozen=True)
class Tree:
    """A structure with keys in place of values."""

    kind: str  # "feature", "dict", "tuple", "namedtuple" or "none"
    name: str = ""  # A feature's key, or a namedtuple's class name.
    children: tuple[tuple[str, Tree], ...] = ()
    namedtuple: type = field(default=tuple, compare=False)

    def pack(self, values: Mapping[str, Value]) -> Value:
        """Returns the structure with `values[key]` at each feature."""
        if self.kind == "feature":
            return values[self.name]
        if self.kind == "none":
            return None
        items = {name: child.pack(values) for name, child in self.children}
        if self.kind == "dict":
            return items
        if self.kind == "tuple":
            return tuple(items.values())
        return self.namedtuple(*items.values())

    def pack_rows(self, columns: Mapping[str, Sequence[Value]], count: int) -> list[Value]:
        """Returns `count` rows in this structure. `columns` has their values by key."""
        if self.kind == "feature":
            return list(columns[self.name])
        fields = {name: child.pack_rows(columns, count) for name, child in self.children}
        if self.kind == "dict":
            return as_dicts(fields, count)
        if not fields:
            return [self.pack({})] * count
        rows = zip(*fields.values(), strict=True)
        return list(rows if self.kind == "tuple" else itertools.starmap(self.namedtuple, rows))

    def keep(self, keys: Collection[str], and_empty: bool = False) -> Tree | None:
        """Returns the subtree that leads to `keys`. `and_empty` also keeps empty dicts and Nones.

        A tuple that loses an item becomes a dict.
        """
        if not self.children:
            return self if (self.name in keys if self.kind == "feature" else and_empty) else None
        kept = [(n, part) for n, child in self.children if (part := child.keep(keys, and_empty))]
        if len(kept) == len(self.children):
            return Tree(self.kind, self.name, tuple(kept), self.namedtuple)
        return Tree("dict", "", tuple(sorted(kept, key=lambda item: item[0]))) if kept else None

    def with_leaves_at(self, keys: Collection[str], prefix: str = "") -> Tree:
        """Returns the tree with a feature in place of whatever has one of these keys."""
        children = tuple(
            (name, Tree("feature", key) if key in keys else child.with_leaves_at(keys, f"{key}/"))
            for name, child in self.children
            for key in [prefix + name]
        )
        return replace(self, children=children)

    def __str__(self) -> str:
        """Describes the top level in a few words, for errors."""
        if self.kind in ("feature", "none"):
            return "a plain value" if self.kind == "feature" else "None"
        if self.kind == "tuple":
            return f"a tuple of {len(self.children)}"
        names = [name for name, _ in self.children[:5]] + ["..."] * (len(self.children) > 5)
        return f"a {self.kind} ({', '.join(names)})"

    def at(self, key: str) -> Tree:
        """Returns the part that has this key, or a tree of the kind "none"."""
        for name, child in self.children:
            if key == name:
                return child
            if key.startswith(f"{name}/"):
                return child.at(key.removeprefix(f"{name}/"))
        return Tree("none")

    def to_json(self) -> object:
        if not self.children and self.kind in ("feature", "none"):
            return self.name if self.kind == "feature" else None
        items = {name: child.to_json() for name, child in self.children}
        if self.kind == "dict":
            return {"dict": items}
        if self.kind == "tuple":
            return {"tuple": list(items.values())}
        return {"namedtuple": self.name, "fields": list(items), "items": list(items.values())}


def as_dicts(fields: Mapping[str, Sequence[Value]], count: int) -> list[Value]:
    """Turns a dict of lists into `count` dicts, twice as fast as `dict(zip(...))`."""
    dicts: list[Value] = [{} for _ in range(count)]
    for name, values in fields.items():
        for own, value in zip(dicts, values, strict=True):
            own[name] = value
    return dicts


def or_none(values: Mapping[str, Value]) -> Mapping[str, Value]:
    """Lets `Tree.pack` put None in place of the keys that `values` lacks."""
    return collections.defaultdict(lambda: None, values)


def join_trees(a: Tree, b: Tree, vacant: Collection[str] = ()) -> Tree | None:
    """Returns the structure that holds the features of both, or None if there is none.

    A `vacant` feature is replaced by whatever the other tree has in its place.
    """
    if a == b or "none" in (a.kind, b.kind):
        return b if a.kind == "none" else a
    for leaf, other in ((a, b), (b, a)):
        if leaf.kind == "feature" and leaf.name in vacant:
            return other
    ours, theirs = dict(a.children), dict(b.children)
    if (a.kind, a.name) != (b.kind, b.name) or (a.kind != "dict" and list(ours) != list(theirs)):
        return None
    children = []
    for name in sorted(ours | theirs) if a.kind == "dict" else ours:
        child = join_trees(ours.get(name, Tree("none")), theirs.get(name, Tree("none")), vacant)
        if child is None:
            return None
        children.append((name, child))
    return Tree(a.kind, a.name, tuple(children), a.namedtuple)


def first_clash(a: Tree, b: Tree, vacant: Collection[str] = ()) -> tuple[str, Tree, Tree]:
    """Returns the key at which two trees cannot be joined, and what each has there."""
    theirs = dict(b.children) if a.kind == b.kind else {}
    for name, child in a.children:
        if name in theirs and join_trees(child, theirs[name], vacant) is None:
            key, *parts = first_clash(child, theirs[name], vacant)
            return f"{name}/{key}" if key else name, parts[0], parts[1]
    return "", a, b


def structure_from_json(node: Any) -> Value:
    """Returns the structure that `Tree.to_json` describes, with a key at each feature."""
    if node is None or isinstance(node, str):
        return node
    if "dict" in node:
        return {name: structure_from_json(child) for name, child in node["dict"].items()}
    if "tuple" in node:
        return tuple(map(structure_from_json, node["tuple"]))
    kind = collections.namedtuple(node["namedtuple"], node["fields"], rename=True)  # type: ignore[misc]
    return kind(*map(structure_from_json, node["items"]))


def names_in_tuple(kind: type, size: int, is_at_top: bool) -> Sequence[str]:
    """Returns the key component for each item of a tuple."""
    is_keras = is_at_top and size in (2, 3)
    return getattr(
        kind, "_fields", _KERAS_NAMES[:size] if is_keras else list(map(str, range(size)))
    )


def flatten(
    structure: Value,
    expand: Callable[[str, Value], Value] | None = None,
    whole: Collection[str] = (),
) -> tuple[dict[str, Value], Tree]:
    """Returns the values by key, and the tree that puts them back.

    A user's data comes with `expand`, which may turn a leaf such as a table into a dict. The values
    are then in the order in which they were given. Otherwise each dict's keys are sorted. What has
    one of the keys in `whole` is a leaf, even if it is a dict.
    """
    leaves: dict[str, Value] = {}

    def walk(node: Value, path: tuple[str, ...]) -> Tree:
        if len(path) > MAX_DEPTH:
            raise ValueError(f"feature {'/'.join(path)!r} is nested more than {MAX_DEPTH} deep")
        if node is None or type(node).__name__ == "NoneTensorSpec":
            return Tree("none")
        key = "/".join(path) if path else "x"
        is_leaf = bool(path) and key in whole
        if expand and (is_leaf or not isinstance(node, Mapping | tuple)):
            node = expand(key, node)
        if is_leaf or not isinstance(node, Mapping | tuple):
            if key in leaves:
                raise ValueError(f"two features have the key {key!r}")
            if len(leaves) == MAX_FEATURES:
                raise ValueError(f"there are more than {MAX_FEATURES:,} features, the limit")
            leaves[key] = node
            return Tree("feature", key)
        if isinstance(node, Mapping):
            names = [check_key(name, path) for name in node]
            walked = {n: walk(node[n], (*path, n)) for n in (names if expand else sorted(names))}
            return Tree("dict", "", tuple((name, walked[name]) for name in sorted(names)))
        fields = getattr(node, "_fields", None)
        labels = names_in_tuple(type(node), len(node), not path)
        children = tuple((n, walk(v, (*path, n))) for n, v in zip(labels, node, strict=True))
        if fields is None:
            return Tree("tuple", "", children)
        return Tree("namedtuple", type(node).__name__, children, type(node))

    return leaves, walk(structure, ())


def check_key(name: object, path: tuple[str, ...] = ()) -> str:
    inside = f" in {'/'.join(path)!r}" if path else ""
    if not isinstance(name, str):
        raise TypeError(f"the key {name!r}{inside} must be a str, not {type(name).__name__}")
    try:
        name.encode()
    except UnicodeEncodeError:
        raise ValueError(f"the key {name!r}{inside} is not UTF-8 text") from None
    return name


def unknown_key(argument: str, name: object, keys: Iterable[str]) -> ValueError:
    known = sorted(keys)
    listed = ", ".join(map(repr, known[:20])) + (", ..." if len(known) > 20 else "")
    return ValueError(
        f"{option(argument)} names {name!r}, which is not a feature; there are {listed}"
    )


def check_keys(argument: str, names: Iterable[str], keys: Collection[str]) -> None:
    if unknown := sorted(name for name in names if name not in keys):
        raise unknown_key(argument, unknown[0], keys)


def as_names(names: str | Iterable[str] | None) -> tuple[str, ...]:
    return () if names is None else (names,) if isinstance(names, str) else tuple(names)


def select(argument: str, names: str | Iterable[str], keys: Collection[str]) -> set[str]:
    """Returns the keys that an option names. The name of a group stands for all that it holds."""
    groups: dict[str, list[str]] = collections.defaultdict(list)
    for key in keys:
        parts = key.split("/")
        for depth in range(1, len(parts)):
            groups["/".join(parts[:depth])].append(key)
    selected: set[str] = set()
    for name in as_names(names):
        if name not in keys and name not in groups:
            raise unknown_key(argument, name, keys)
        selected.update([name] if name in keys else groups[name])
    return selected


def split_label(tree: Tree, keys: Collection[str], label: str | Iterable[str] | None) -> Packer:
    """Packs values as the tree does or, with a label, as `(the other features, the label)`."""
    if label is None:
        return tree.pack
    labels = select("label", label, keys)
    inputs, label_tree = tree.keep(set(keys) - labels), tree.keep(labels)
    if inputs is None or label_tree is None:
        raise ValueError("`columns` and `label` leave no feature to read as input, or as label")
    if isinstance(label, str) and label in keys:
        label_tree = Tree("feature", label)
    return Tree("tuple", "", (("x", inputs), ("y", label_tree))).pack
