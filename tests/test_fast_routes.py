"""The fast routes for JSON and CSV give the files, warnings and errors of the exact ones."""

import json
import random
import re
import warnings
from pathlib import Path

import duckdb
import reference
from sweeps import seeds

import tf_serialize as tfs
from tf_serialize._sources import json_lines
from tf_serialize._sources.arrow.json_blocks import KnownTypes
from tf_serialize._sources.csv import cells, file, survey
from tf_serialize._sources.csv import source as csv_source
from tf_serialize._sources.csv.file import CsvFile


def outcome(source, out, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            manifest = tfs.write(source, out, overwrite=True, sync=False, **options)
        except (TypeError, ValueError) as error:
            return str(error)
    files = [Path(file).read_bytes() for file in manifest.files]
    # Why a column became JSON is told from the block in which that showed.
    messages = sorted(str(each.message).partition(", since")[0] for each in caught)
    return files, manifest.schema.to_json(), messages


def list_of(item, low, high):
    return lambda rng: f"[{', '.join(item(rng) for _ in range(rng.randint(low, high)))}]"


def an_integer(rng):
    return str(rng.randrange(1000))


def a_float(rng):
    return repr(rng.gauss(0, 1) * 10 ** rng.randint(-6, 6))


def a_text(rng):
    choices = ["2020-01-02", "007", "é\n😀", "", "1, 0.1234567890123456789, 2", '}, {"id"']
    return json.dumps(rng.choice(choices), ensure_ascii=rng.random() < 0.5)


def a_turn(rng):
    return f'{{"role": {a_text(rng)}, "n": {an_integer(rng)}}}'


USUAL = [
    *(an_integer, a_float, a_text, a_turn),
    *(
        list_of(item, *sizes)
        for item in (an_integer, a_float, a_turn)
        for sizes in [(0, 3), (2, 2)]
    ),
    list_of(a_text, 0, 2),
    list_of(list_of(a_float, 2, 2), 0, 2),
    lambda rng: rng.choice(["true", "false"]),
    lambda rng: rng.choice(["null", an_integer(rng)]),
    lambda rng: f'{{"in": {list_of(an_integer, 0, 2)(rng)}, "empty": {{}}}}',
    lambda _: "null",
    lambda _: "[]",
]
ODD_VALUES = [
    *[
        "null",
        "true",
        "7",
        "-7",
        "-0",
        "-0.0",
        "7.0",
        "0.5",
        "1e2",
        "1e30",
        "1e39",
        "1e400",
        "1e-400",
        "NaN",
        "Infinity",
        "Inf",
        "007",
    ],
    *map(str, [2**24 + 1, 2**53, 2**53 + 1, -(2**53) - 1, 2**63, 2**64, "9007199254740993.0"]),
    *[
        "0.1234567890123456789",
        "0.12345678901234567",
        "0.10000000000000001",
        "123456789012345678e-3",
    ],
    *['"7"', '"\\udc00"', '"\udcff"', '"a\\u0000"', '"\t"', "{}", "[]", "[[]]", '{"a": 1, "a": 1}'],
    *['{"role": "a"}', '{"role": null, "n": 1}', '{"role": "a", "n": 1, "new": 1}'],
]
ODD_ROWS = [
    "{}",
    "null",
    "}",
    "\0",
    "\ufeff{}",
    '{"id": 1, "id": 1}',
    '{"new": 1}',
    "{} {}",
    "",
    "{",
]
OPTIONS = [
    *[{}] * 6,
    {"fill_nulls": True},
    {"columns": ["a"]},
    {"encodings": "raw"},
    {"schema": {"a": "float32"}},
    {"schema": {"a": "uint8"}},
    {"schema": {"a": "string"}},
    {"sequences": ["a"]},
    {"fill_nulls": {"a": 0}},
    {"fill_nulls": {"a": 0.5}},
    {"class_names": {"id": list("abcdefghijklmnopqrstuv")}},
    {"map": dict},
    {"shuffle": True, "num_shards": 2},
]


def json_text(rng):
    usual = {name: rng.choice(USUAL) for name in "ab"[: rng.randint(1, 2)]}
    rows = [{"id": str(n)} | {k: make(rng) for k, make in usual.items()} for n in range(24)]
    for _ in range(rng.randint(0, 2)):
        row, key, odd = rng.choice(rows), rng.choice(list(usual)), rng.choice(ODD_VALUES)
        # It takes the place of the whole value, or of the first number inside it.
        inside = re.sub(
            r"(?<=[\[ ])-?\d[\d.e+-]*", lambda _, odd=odd: odd, row.get(key, "0"), count=1
        )
        row[key] = rng.choice([odd, inside, inside, f"[{odd}]"])
        if rng.random() < 0.1:
            del row[key]
    texts = ["{" + ", ".join(f'"{k}": {v}' for k, v in row.items()) + "}" for row in rows]
    if rng.random() < 0.15:
        texts[rng.randrange(len(texts))] = rng.choice(ODD_ROWS)
    if rng.random() < 0.3:
        return "[" + rng.choice([", ", ",\n  "]).join(texts) + "]"
    return rng.choice(["\n", "\r\n", "\n\n"]).join(texts) + rng.choice(["", "\n"])


@seeds(3)
def test_json(tmp_path, monkeypatch, seeds):
    parse, parsed, accepted = KnownTypes.parse, [], 0

    def counted(*arguments):
        parsed.append(result := parse(*arguments))
        return result

    for seed in seeds:
        rng, source = random.Random(seed), tmp_path / "in.json"
        source.write_bytes(json_text(rng).encode(errors="surrogateescape"))
        monkeypatch.setattr(json_lines, "_BLOCK_BYTES", rng.choice([60, 150, 400]))
        options, results = rng.choice(OPTIONS), []
        for route in (counted, lambda *_: None):
            monkeypatch.setattr(KnownTypes, "parse", route)
            results.append(outcome(source, tmp_path / "out", **options))
        # The fast route does not look for faults in columns that are left out.
        is_open = "columns" in options and re.search("not JSON|2 times|UTF-8", str(results[1]))
        assert is_open or results[0] == results[1], (seed, options, source.read_bytes())
        accepted += not isinstance(results[0], str)
    assert accepted > len(seeds) / 2 and sum(map(bool, parsed)) > len(parsed) / 4


USUAL_CELLS = [
    an_integer,
    a_float,
    lambda rng: str(rng.randrange(-(2**62), 2**62)),
    lambda rng: f"{rng.uniform(0, 200):.3f}",
    lambda rng: f"{rng.randint(-3, 9)}.0",
    lambda rng: rng.choice(
        ["a text of many letters, 5", "September", "unknowable", "no", "数" * 17]
    ),
    lambda rng: f"2020-01-{rng.randint(10, 28)}",
]
ODD_CELLS = [
    *[
        "NA",
        "nan",
        "inf",
        "-0",
        "-0.0",
        "0.000",
        "007",
        "+5",
        "-5",
        "1e5",
        "1.250e2",
        "1E-400",
        ".5",
        "5.",
        "1.5",
        "1.250",
        "0.250",
        "1,5",
        "1,250",
    ],
    *["", " ", " 5", "1 234", "1_000", "0x10", "$5", "true", "x", "-infinity", "3 September 2020"],
    *map(str, [2**53, 2**53 + 1, 2**63, -(2**63), 2**64, 1e20, "9007199254740993.0"]),
    *["0.1234567890123456789", "0.12345678901234567", "0.10000000000000001"],
]


def cut_into(monkeypatch, size):
    for module in (file, survey):
        monkeypatch.setattr(module, "PIECE_BYTES", size)


def take_the_exact_route(monkeypatch):
    """DuckDB splits the whole file, and tries every cell before the first row is written."""
    opened = CsvFile.__init__

    def with_every_cell_tried(self, *arguments):
        opened(self, *arguments)
        self.is_plain = False

    def no_guess(_):
        raise ValueError

    monkeypatch.setattr(CsvFile, "__init__", with_every_cell_tried)
    monkeypatch.setattr(cells, "_by_pyarrow", lambda *_: None)
    monkeypatch.setattr(csv_source, "_in_one_pass", no_guess)


def without_examples(result):
    """A message may show any of the cells that it is about."""
    if isinstance(result, tuple):
        return *result[:2], list(map(without_examples, result[2]))
    return re.sub(r"(such as|the number|one cell is) .*?(, wh|, in|\)\.)", "", result)


@seeds(0.5)
def test_csv(tmp_path, monkeypatch, seeds):
    accepted = 0
    for seed in seeds:
        rng, source = random.Random(seed), tmp_path / "in.csv"
        usual = rng.choices(USUAL_CELLS, k=2)
        rows = [[make(rng) for make in usual] for _ in range(6)]
        for _ in range(rng.randint(0, 3)):
            rng.choice(rows)[rng.randrange(2)] = rng.choice(ODD_CELLS)
        delimiter = rng.choice(",;")
        lines = (delimiter.join(f'"{cell}"' for cell in row) for row in [["a", "b"], *rows])
        source.write_text("\n".join(lines))
        options = rng.choice([{}, {}, {"schema": {"a": "int64"}}, {"schema": {"a": "float64"}}])
        options, results = options | {"csv_options": {"header": True}}, []
        for route in (lambda patch: cut_into(patch, 40), take_the_exact_route):
            with monkeypatch.context() as patch:
                route(patch)
                results.append(without_examples(outcome(source, tmp_path / "out", **options)))
        assert results[0] == results[1], (seed, options, source.read_text())
        accepted += not isinstance(results[0], str)
    assert accepted > len(seeds) / 4


def quoted_table(rng):
    """Returns text whose cells are hard to tell apart, and some of whose quotes are wrong."""
    end = rng.choice(["\n", "\r\n"])

    def cell():
        inside = rng.choices(["x", ",", "\n", "\r\n", '""', " ", "é"], k=rng.randint(0, 5))
        usual = [f'"{"".join(inside)}"', "y", "", '5" nail', "\ufeffz"]
        odd = [' "u\nv"', '"u" ', '"u" "v\n"', '"u"v', '  "u\nv"', "u,v"]
        return rng.choice(odd if rng.random() < 0.03 else usual)

    rows = (f"{cell()},{cell()}" + end * rng.choice([1, 1, 1, 2]) for _ in range(12))
    return f"a,b{end}{''.join(rows)}last,row" + rng.choice(["", end])


@seeds(0.5)
def test_csv_is_cut_and_split_as_duckdb_splits_the_whole_file(tmp_path, monkeypatch, seeds):
    path, database, accepted = tmp_path / "in.csv", duckdb.connect(), 0
    whole = """FROM read_csv($1, auto_detect = false, header = true, quote = '"', escape = '"',
        columns = {a: 'VARCHAR', b: 'VARCHAR'})"""
    options = {"all_varchar": True, "header": True, "skip": 0, "delim": ",", "empty_rows": "keep"}
    for seed in seeds:
        rng = random.Random(seed)
        path.write_bytes(quoted_table(rng).encode())
        cut_into(monkeypatch, rng.choice([7, 30, 1000]))
        monkeypatch.setattr(cells, "_BLOCK_BYTES", rng.randint(1, 40))
        found = outcome(path, tmp_path / "out", csv_options=options)
        try:
            rows = database.execute(whole, [str(path)]).fetchall()
        except duckdb.Error:
            assert re.search(r"in\.csv: .*[lL]ine:? \d", str(found)), (seed, path.read_bytes())
            continue
        assert not isinstance(found, str), (seed, found, path.read_bytes())
        expected = [{k: [v.encode()] for k, v in zip("ab", row, strict=True) if v} for row in rows]
        written = list(map(str, (tmp_path / "out").glob("*.tfrecord")))
        assert reference.stored_values(written) == expected, (seed, path.read_bytes())
        accepted += 1
    assert len(seeds) / 4 < accepted < len(seeds)
