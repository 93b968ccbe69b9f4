import gzip
import warnings

import numpy as np
import pandas as pd
import pytest
import reference
from sweeps import heavy

import tf_serialize as tfs

CLEAN = "id,price,name,day\n1,2.5,a b,2020-01-02\n2,NA,NA,2020-03-14\n3,1000.25,,\n"
ROWS = [
    {"id": [1], "price": [2.5], "name": [b"a b"], "day": [18263]},
    {"id": [2], "name": [b"NA"], "day": [18335]},
    {"id": [3], "price": [1000.25]},
]


@pytest.fixture
def convert(tmp_path):
    def convert(text, name="in.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        manifest = tfs.write(
            tmp_path / name,
            tmp_path / "out",
            encodings="list",
            csv_options=options,
            overwrite=True,
            sync=False,
        )
        return reference.stored_values(manifest.files)

    return convert


def dated(first, second):
    return CLEAN.replace("2020-01-02", first).replace("2020-03-14", second)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace("1000.25", "1.000,25").replace("2.5", "2,5"),
        CLEAN.replace("1000.25", '"1,000.25"'),
        CLEAN.replace(",", ";").replace("1000.25", "1 000,25").replace("2.5", "2,5"),
        CLEAN.replace("1000.25", "1\u202f000.25"),
        CLEAN.replace("1000.25", "1'000.25"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n2,", "\n\n2,") + "\n\n",
        CLEAN.replace("\n", "\r\n", 2),
        CLEAN.replace("\n2,", "\r\n2,").replace("\n3,", "\r3,"),
        CLEAN.replace("\n2,", "\n   \n2,") + " \t\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        dated("02/01/2020", "14/03/2020"),
        dated("1/2/2020", "3/14/2020"),
        dated("02.01.2020", "14.03.2020"),
        dated("2 Jan 2020", "14 Mar 2020"),
    ],
)
def test_as_people_save_it(convert, text):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert convert(text) == ROWS


@pytest.mark.parametrize(
    ("delimiter", "end"),
    [(";", "\r\n"), heavy(";", "\n"), *(heavy(d, end) for d in ",\t" for end in ("\n", "\r\n"))],
)
@pytest.mark.parametrize(
    "above",
    [
        "Report\n",
        "Report,,,\n,,,\n",
        ",,,\n",
        "Prices,,,\n,,,\nExported,today,,\n",
        "One\nTwo\nThree\nFour\nFive\n\n",
        "Prices, by day, in euros, net\n",
        '"A title\nof two lines",,,\n',
        "# Source: x\n",
        "#Source: x,,,\n\n# one, two, three, four\n",
        '# a quote,"that never ends\n',
        "# note\n" * 300,
        "# note\nReport\n# note\n",
    ],
    ids=lambda above: above[:20],
)
def test_what_stands_above_the_header_is_passed_over(convert, above, end, delimiter):
    text = (above + CLEAN).replace(",", delimiter).replace("\n", end)
    line = above.count("\n") + 1
    with pytest.warns(UserWarning, match=f"in.csv: passed over .* header in line {line},") as seen:
        assert convert(text) == ROWS
    assert len(seen) == 1
    assert convert(text, skip=line - 1) == ROWS


@pytest.mark.parametrize(
    ("above", "clean"),
    [
        ("Report\n", "name,city,land\nAda,London,UK\n"),
        ("Our people,\n", "name,city\nAda,London\n"),
        ("Report\n\n", "name,city\nAda,London\n"),
        ("# by x, for y\n", "name,city\nAda,London\n"),
        ("# Source: x\n", "value\n1\n2\n"),
        ("# Source: x\n", "# a,b\n1,2\n"),
        ("# Source: x\n", "#id,name\nx,y\n"),
        ("# Source: x\n", ",a\n0,1\n"),
    ],
)
def test_narrow_tables_and_tables_of_text_may_have_a_title(convert, above, clean):
    with pytest.warns(UserWarning, match="passed over 1 line above"):
        found = convert(above + clean)
    assert found == convert(clean, skip=0)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("# a,b\n1,2\n", [{"# a": [1], "b": [2]}]),
        ("# a\n1\n", [{"# a": [1]}]),
        ("#,b\nx,y\n", [{"#": [b"x"], "b": [b"y"]}]),
        ("#c,n\n#fff,1\nred,2\n", [{"#c": [b"#fff"], "n": [1]}, {"#c": [b"red"], "n": [2]}]),
        ("#tag\n#x\n", [{"#tag": [b"#x"]}]),
        ('a,b\n"x\n,\n# y\n",1\n', [{"a": [b"x\n,\n# y\n"], "b": [1]}]),
    ],
)
def test_a_header_or_a_cell_is_no_comment(convert, text, rows):
    assert convert(text) == rows


@pytest.mark.parametrize(
    "text",
    [
        "# a,b\nx,y\n1,2\n",
        "# name,city\nAda,London\nBob,Paris\n",
        "# name\nAda\nBob\n",
        "a,,c\nx,y,z\nu,v,w\n",
        "name\nSmith, John\nDoe, Jane\n",
        "genres\nAction|War\nDrama|Crime\n",
    ],
)
def test_a_header_that_could_be_either_of_two_lines_stops(convert, text):
    with pytest.raises(ValueError, match=r"line 1 or line 2.*skip=0 if line 1.*skip=1 if line 2"):
        convert(text)


@pytest.mark.parametrize("empty", [",,,\n", ",,\n", ",,,,,,\n", " , , , \n", '"","","",""\n'])
def test_rows_with_no_value_are_passed_over(convert, empty):
    text = CLEAN.replace("\n2,", f"\n{empty}2,") + empty
    with pytest.warns(UserWarning, match="passed over 2 rows with delimiters"):
        assert convert(text) == ROWS
    assert convert(text, empty_rows="skip") == ROWS


def test_an_error_counts_the_lines_that_were_passed_over(convert):
    with pytest.raises(ValueError, match=r"Line: 7\b"):
        convert("# note\n\nReport,,\na,b,c\n1,2,3\n,,\n4,5\n6,7,8\n")
    with pytest.raises(ValueError, match="encoding="):
        convert("Report\né,b\n1,2\n".encode("cp1252"))


def test_rows_with_no_value_can_be_kept(convert):
    assert convert("a,b\n1,2\n,\n", empty_rows="keep") == [{"a": [1], "b": [2]}, {}]
    assert convert("a\n1\n\n2\n") == [{"a": [1]}, {}, {"a": [2]}]
    with pytest.raises(ValueError, match="empty_rows cannot be 'drop'"):
        convert(CLEAN, empty_rows="drop")


@pytest.mark.parametrize(
    ("text", "message", "options", "rows"),
    [
        ("d\n01/02/2024\n", "--csv dateformat=", {"dateformat": "%m/%d/%Y"}, [{"d": [19724]}]),
        ("d\n01/02/24\n", "--csv dateformat=", {"dateformat": "%m/%d/%y"}, [{"d": [19724]}]),
        (
            "a;b\n1.250;1\n",
            "--csv decimal_separator=",
            {"decimal_separator": ","},
            [{"a": [1250], "b": [1]}],
        ),
        ('a\n"1,250"\n', "--csv decimal_separator=", {"thousands": ","}, [{"a": [1250]}]),
        (
            "a;b\n-1;1\n1,250;1\n",
            "--csv decimal_separator=",
            {"decimal_separator": ","},
            [{"a": [-1], "b": [1]}, {"a": [1.25], "b": [1]}],
        ),
        (
            "a;b\n1.250;1\n",
            "--csv decimal_separator=",
            {"thousands": "."},
            [{"a": [1250], "b": [1]}],
        ),
        (
            "a\tb\n1.125\t1\n2,500\t1\n",
            "--csv decimal_separator=",
            {"decimal_separator": ","},
            [{"a": [1125], "b": [1]}, {"a": [2.5], "b": [1]}],
        ),
        ("1,2\n", "--csv header=false", {"header": False}, [{"column0": [1], "column1": [2]}]),
        ("a\n-\n1\n", "line 2 has text", {"header": True, "nullstr": "-"}, [{}, {"a": [1]}]),
        (
            "a\né €\n".encode("cp1252"),
            "--csv encoding=cp1252",
            {"encoding": "cp1252"},
            [{"a": ["é €".encode()]}],
        ),
        ("a b\n1.5 2\n", "--csv delim=' '", {"delim": " "}, [{"a": [1.5], "b": [2]}]),
        (
            "1e+00 2e+00\n",
            "--csv delim=' '",
            {"delim": " ", "header": False},
            [{"column0": [1], "column1": [2]}],
        ),
        ("a,a\n1,2\n", "--csv names=", {"names": ["a", "b"]}, [{"a": [1], "b": [2]}]),
        (
            "a,b\nkg,m\n1,2\n",
            "line 2 has text",
            {"skip": 2, "header": False, "names": ["a", "b"]},
            [{"a": [1], "b": [2]}],
        ),
        (
            "a,b\n1,2\n3\n",
            "null_padding",
            {"null_padding": True},
            [{"a": [1], "b": [2]}, {"a": [3]}],
        ),
        (
            "a\né\n".encode("latin-1"),
            "--csv encoding=",
            {"encoding": "latin-1"},
            [{"a": ["é".encode()]}],
        ),
        (
            "a\né\n".encode("utf-16-le"),
            "--csv encoding=",
            {"encoding": "utf-16-le"},
            [{"a": ["é".encode()]}],
        ),
    ],
)
def test_what_is_ambiguous_names_the_flag_that_settles_it(convert, text, message, options, rows):
    with pytest.raises(ValueError, match=message):
        convert(text)
    assert convert(text, **options) == rows


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,2\n3,4,5\n6,7\n",
        "a,b\n1,2\n3,4,5\n6,7,8\n",
        'a,b\n"x,1\ny,2\n',
        "a,b\n# note\n3,4\n",
        "",
    ],
)
def test_broken_files_are_refused(convert, tmp_path, text):
    with pytest.raises(ValueError, match=r"in\.csv"):
        convert(text)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("number", ["(2.5)", "2.5-", "\u22122.5", "$2.5", "2 %"])
def test_numbers_that_stay_text_are_named(convert, number):
    with pytest.warns(UserWarning, match="'a' is stored as text"):
        assert convert(f"a\n{number}\n") == [{"a": [number.encode()]}]


def test_lines_of_text_are_not_given_a_header(convert):
    with pytest.raises(ValueError, match="header=false"):
        convert("the cat\nsat\n", "in.txt")
    rows = convert("the cat\nsat\n", "in.txt", header=False)
    assert rows == [{"column0": [b"the cat"]}, {"column0": [b"sat"]}]


def test_no_digit_is_lost_to_a_type(convert):
    times = ["1970-01-01 00:00:01.5", "1970-01-01 00:00:00.123456789"]
    rows = convert(f"t\n{times[0]}\n{times[1]}\n")
    assert [row["t"] for row in rows] == [[pd.Timestamp(time).value] for time in times]


@pytest.fixture
def column(tmp_path):
    def column(cells, **options):
        (tmp_path / "in.csv").write_text("a;b\n" + "".join(f"{cell};0.5\n" for cell in cells))
        tfs.write(tmp_path / "in.csv", tmp_path / "out", overwrite=True, sync=False, **options)
        return tfs.Reader(tmp_path / "out")[:]["a"].tolist()

    return column


@pytest.mark.parametrize("form", ["%r", "%.17g", "%.18e", "%.30e"])
def test_floats_as_programs_print_them_are_exact(column, form):
    bits = np.random.default_rng(0).integers(0, 0x7FF0 << 48, 500).view(np.float64).tolist()
    values = [1234567.89, 0.1, -0.0, 2.0**-44, 5e-324, -(2.0**53), 1e300, 1e23, *bits]
    found = column([form % value for value in values], encodings="raw")
    assert list(map(float.hex, found)) == list(map(float.hex, values))


@pytest.mark.parametrize(
    "cell",
    ["9007199254740993", "12345678901234567000", "0.1234567890123456789", "1e-400", "2E310"],
)
def test_a_number_that_float64_would_change_is_refused(column, cell):
    with pytest.raises(ValueError, match=f"'a' has the number {cell}.*`schema`"):
        column(["0.5", cell])
    assert column(["0.5", cell], schema={"a": "string"}) == ["0.5", cell]
    assert column(["0.5", cell], schema={"a": "float64"}, encodings="raw") == [0.5, float(cell)]


@pytest.mark.parametrize(
    "cells",
    [
        ["+4915112345678", "4915112345678"],
        ["+49", "nan"],
        ["18446744073709551617", "18446744073709551618"],
        ["-1", "18446744073709551615"],
    ],
)
def test_codes_and_long_ids_are_text(column, cells):
    assert column(cells) == cells


def test_signs_and_gaps_in_numbers(column):
    assert column(["+1", "-1"]) == [1, -1]
    assert column(["+1", "+2.5"]) == [1, 2.5]
    assert column(["9 007 199 254 740 993", "7"]) == [2**53 + 1, 7]


def test_a_declared_integer_is_exact(column):
    cells = ["9007199254740993", "9007199254740995.0", "007", "+49"]
    assert column(cells, schema={"a": "int64"}) == [2**53 + 1, 2**53 + 3, 7, 49]
    with pytest.raises(ValueError, match="'a'"):
        column(["1.2345678901234567e18"], schema={"a": "int64"})


@pytest.mark.parametrize("blank", ["", "NA"])
def test_an_empty_column_is_appended_to_any_type(tmp_path, blank):
    (tmp_path / "1.csv").write_text("id,n,x,day,s\n1,2,0.5,2020-01-02,a\n")
    (tmp_path / "2.csv").write_text(f"id,n,x,day,s\n2,{blank},{blank},{blank},\n")
    tfs.write(tmp_path / "1.csv", tmp_path / "out")
    manifest = tfs.write(tmp_path / "2.csv", tmp_path / "out", append=True)
    assert reference.stored_values(manifest.files) == [
        {"id": [1], "n": [2], "x": [0.5], "day": [18263], "s": [b"a"]},
        {"id": [2]},
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "save it as UTF-8"),
        ({"encoding": "latin-1"}, "save it as UTF-8"),
        ({"encoding": "ascii"}, "is not ascii text.*save it as UTF-8"),
        ({"encoding": "klingon"}, "'klingon' is no encoding"),
        ({"sepp": ";"}, "`csv_options` is wrong.*sepp"),
    ],
)
def test_advice_fits_the_cause(convert, options, message):
    with pytest.raises(ValueError, match=message):
        convert("a,b\n€5,1\n".encode("cp1252"), **options)


def test_a_table_that_a_folder_passes_over_is_named(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1,2\n")
    (tmp_path / "b.txt").write_text("a,b\n3,4\n")
    (tmp_path / "README.txt").write_text("Two tables")
    with pytest.raises(ValueError, match=r"^\S*b\.txt may hold rows.*a pattern or a list"):
        tfs.write(tmp_path, tmp_path / "out")
    assert tfs.write(tmp_path / "*.csv", tmp_path / "out").num_records == 1


def test_text_stays_text(convert):
    text = (
        "x'); --,zip,big,hash\n#1,007,123456789012345678901234,18446744073709551615\n'q,010,1,1\n"
    )
    first, second = convert(text, name="it's [a] *.CSV")
    assert first == {
        "x'); --": [b"#1"],
        "zip": [b"007"],
        "big": [b"123456789012345678901234"],
        "hash": [-1],
    }
    assert second["x'); --"] == [b"'q"]


def test_the_value_of_an_option_is_not_sql(convert):
    rows = convert("d\n2020'); --01{v}02\n'\n", dateformat="%Y'); --%m{v}%d", nullstr="'")
    assert rows == [{"d": [18263]}, {}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"types": {"cost": "DOUBLE"}}, "no column 'cost'.*types="),
        ({"decimal_separator": "'"}, "not a decimal mark.*decimal_separator="),
    ],
)
def test_an_option_with_a_wrong_value_is_named(convert, options, message):
    with pytest.raises(ValueError, match=message):
        convert(CLEAN, **options)


def test_a_type_fits_the_whole_file(convert):
    with pytest.warns(UserWarning, match="'b' is stored as text.*'x'"):
        rows = convert(gzip.compress(b"a,b,c\n" + b"1,1,\n" * 40_000 + b"0.5,x,7\n"), "in.csv.gz")
    assert (len(rows), rows[0]) == (40_001, {"a": [1.0], "b": [b"1"]})
    assert rows[-1] == {"a": [0.5], "b": [b"x"], "c": [7]}


def test_a_type_fits_all_files(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,x\n")
    (tmp_path / "2.csv").write_text("b;a\ny;0.5\n")
    manifest = tfs.write(tmp_path / "*.csv", tmp_path / "out", encodings="list")
    assert reference.stored_values(manifest.files) == [
        {"a": [1], "b": [b"x"]},
        {"a": [0.5], "b": [b"y"]},
    ]
    (tmp_path / "3.csv").write_text("a,c\n1,x\n")
    with pytest.raises(ValueError, match=r"3\.csv has the column"):
        tfs.write(tmp_path / "*.csv", tmp_path / "other")


@pytest.mark.parametrize("name", ["penguins.csv", "chicago_taxi.csv"])
def test_public_files_agree_with_pandas(tmp_path, public_data, name):
    path = public_data / "csv" / name
    tfs.write(path, tmp_path, encodings="raw")
    batch = next(iter(tfs.read(tmp_path, batch_size=5000)))
    frame = pd.read_csv(path, float_precision="round_trip")
    text = pd.read_csv(path, dtype=str, keep_default_na=False, na_values=[""])
    assert batch.keys() == set(frame.columns)
    for key, value in batch.items():
        numeric = frame[key].dtype.kind in "if"
        column = frame[key] if numeric else text[key].str.encode("utf-8")
        assert isinstance(value, tfs.Masked) == column.isna().any()
        if isinstance(value, tfs.Masked):
            np.testing.assert_array_equal(value.present, column.notna())
            value = value.values[value.present]
        assert value.numpy().tolist() == column.dropna().tolist()


@pytest.mark.parametrize("options", [{}, {"strict_mode": False}, {"encoding": "utf-16"}])
def test_line_ends_inside_quotes_are_kept_where_the_others_are_mixed(convert, options):
    text = 'a,b\r\n5" pipe,"x\r\n  \n""y"",\r"\n"",z\r\n'.encode(options.get("encoding", "utf-8"))
    assert convert(text, **options) == [
        {"a": [b'5" pipe'], "b": [b'x\r\n  \n"y",\r']},
        {"b": [b"z"]},
    ]


def test_many_files_keep_their_order_their_partitions_and_their_names(tmp_path):
    for n in range(40):
        (folder := tmp_path / f"in/day={n // 25}").mkdir(parents=True, exist_ok=True)
        text = f"a,b\n{n},x\n" + "  \r\n" * (n == 7) + f"{n},y\n"
        (folder / f"{n:02}.csv").write_text(text.replace(",", ";" if n == 30 else ","))
    rows = reference.stored_values(tfs.write(tmp_path / "in", tmp_path / "out").files)
    assert rows == [{"a": [n], "b": [b], "day": [n // 25]} for n in range(40) for b in (b"x", b"y")]
    (tmp_path / "in/day=0/11.csv").write_text("a,b\n1,x\n2,y\n3,z,z\n")
    with pytest.raises(ValueError, match=r"11\.csv: .*Line: 4"):
        tfs.write(tmp_path / "in", tmp_path / "other")


def test_a_file_that_several_threads_read_keeps_its_order(tmp_path):
    count = 400_000
    (tmp_path / "in.csv").write_text("n,s\n" + "".join(f"{n},{'x' * 150}\n" for n in range(count)))
    tfs.write(tmp_path / "in.csv", tmp_path / "out", columns="n", sync=False)
    np.testing.assert_array_equal(tfs.Reader(tmp_path / "out")[:]["n"], np.arange(count))


def test_one_columns_decimal_comma_settles_anothers_thousands(convert):
    rows = convert("qty;price\n1.250;2,50\n980;3,75\n")
    assert rows == [{"qty": [1250], "price": [2.5]}, {"qty": [980], "price": [3.75]}]


def test_one_files_decimal_mark_does_not_settle_that_of_another_kind_of_file(tmp_path):
    (tmp_path / "0.csv").write_text("a;b\n1,5;x\n")
    (tmp_path / "1.csv").write_text("a,b\n1.250,y\n")
    with pytest.warns(UserWarning, match="'a' is stored as text"):
        files = tfs.write(tmp_path, tmp_path / "out").files
    assert [row["a"] for row in reference.stored_values(files)] == [[b"1,5"], [b"1.250"]]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("in.csv.bz2", {}),
        ("in.csv.xz", {}),
        ("in.txt", {"encoding": "utf-16", "sep": "\t", "lineterminator": "\r\n"}),
        ("in.csv.gz", {"encoding": "utf-16", "quoting": 1}),
    ],
)
def test_other_forms_that_pandas_excel_and_powershell_write(tmp_path, name, options):
    import pandas as pd

    pd.DataFrame({"id": [1], "name": ["é😀"]}).to_csv(tmp_path / name, index=False, **options)
    tfs.write(tmp_path / name, tmp_path / "out")
    assert tfs.Reader(tmp_path / "out")[0] == {"id": 1, "name": "é😀"}


def test_the_line_of_powershell_and_the_empty_part_of_spark(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/part-00000-ab-c000.csv").touch()
    text = '#TYPE System.Management.Automation.PSCustomObject\r\n"name"\r\n"é"\r\n'
    (tmp_path / "in/part-00001-ab-c000.csv").write_bytes(text.encode("utf-16"))
    tfs.write(tmp_path / "in", tmp_path / "out")
    assert tfs.Reader(tmp_path / "out")[:]["name"].tolist() == ["é"]


@pytest.mark.parametrize(
    "options", [{}, {"null_padding": True}, {"escape": "\\"}, {"comment": "#"}]
)
def test_a_large_file_whose_cells_look_like_rows(tmp_path, options):
    cell, count = "1,a\n" * 300, 4000
    (tmp_path / "in.csv").write_text("n,s\n" + "".join(f'{n},"{cell}"\n' for n in range(count)))
    options = {**options, "buffer_size": 40_000}
    tfs.write(tmp_path / "in.csv", tmp_path / "out", csv_options=options, sync=False)
    rows = tfs.Reader(tmp_path / "out")[:]
    assert (rows["n"].tolist(), set(rows["s"])) == (list(range(count)), {cell})


@pytest.mark.parametrize(
    ("last", "message"),
    [("7\n", r"Line: 600002\b.*null_padding"), ('7,"x\n8,y\n', "line 600002 has a quote")],
)
def test_a_late_error_names_its_line(convert, tmp_path, last, message):
    with pytest.raises(ValueError, match=rf"in\.csv: .*{message}"):
        convert("n,s\n" + '1,"two\nlines"\n' * 300_000 + last)
    assert not (tmp_path / "out").exists()


def test_a_quote_that_is_never_closed_does_not_fill_the_memory(convert):
    with pytest.raises(ValueError, match="line 3 is longer than 1,000 bytes, or has a quote"):
        convert('a,b\n1,x\n2,"y\n' + "3,z\n" * 1000, max_line_size=1000)


@pytest.mark.parametrize(
    ("options", "text", "cells"),
    [
        ({"escape": "\\"}, '1,"x\\"\ny"\n2,z\n', [b'x"\ny', b"z"]),
        ({"comment": "#"}, '1,x\n# a,"note\n2,"#"\n', [b"x", b"#"]),
        ({"quote": ""}, '1,"x\n2,y\n', [b'"x', b"y"]),
        ({"quote": "'"}, "1,'x\n'''\n2,\"\n", [b"x\n'", b'"']),
    ],
)
def test_other_quotes_escapes_and_comments(convert, options, text, cells):
    assert convert("n,s\n" + text, **options) == [{"n": [n + 1], "s": [cells[n]]} for n in (0, 1)]


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"splits": {"a": 0.5, "b": 0.5}}])
def test_a_type_that_shows_late_holds_for_the_rows_before(tmp_path, options):
    count = 500_000
    (tmp_path / "in.csv").write_text("a,b,c\n" + "10,20,\n" * count + "0.5,007,3\n")
    with pytest.warns(UserWarning, match="'b' is stored as text") as seen:
        result = tfs.write(tmp_path / "in.csv", tmp_path / "out", sync=False, **options)
    assert len(seen) == 1
    outputs = [tmp_path / "out" / name for name in (result if "splits" in options else [""])]
    frame = pd.concat(tfs.Reader(output).to_arrow().to_pandas() for output in outputs)
    assert frame["a"].value_counts().to_dict() == {10: count, 0.5: 1}
    assert frame["b"].value_counts().to_dict() == {"20": count, "007": 1}
    assert frame["c"].dropna().tolist() == [3]
