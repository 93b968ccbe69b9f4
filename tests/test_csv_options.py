"""DuckDB's options, which must mean the same whichever library splits the cells."""

import pytest

import tf_serialize as tfs


@pytest.fixture
def column(tmp_path):
    def column(text, **options):
        (tmp_path / "in.csv").write_text(text)
        tfs.write(tmp_path / "in.csv", tmp_path / "out", csv_options=options, sync=False)
        return tfs.Reader(tmp_path / "out")[:]["a"].tolist()

    return column


@pytest.mark.parametrize("options", [{}, {"comment": "#"}, {"types": {"a": "INTEGER"}}])
def test_a_blank_line_of_one_column_is_a_row(column, options):
    assert column("a\n1\n\nNA\n2\n", nullstr="NA", **options) == [1, None, None, 2]


def test_a_cut_last_row_can_be_ignored(column):
    assert column('a,b\n1,"x"\n2,"cut', ignore_errors=True) == [1]


@pytest.mark.parametrize(
    "options", [{"union_by_name": True, "filename": True}, {"quote": None, "comment": None}]
)
def test_options_that_change_nothing(column, options):
    assert column("a,b\n1,x\n", **options) == [1]
