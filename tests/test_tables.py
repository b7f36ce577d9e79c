"""The delimiter of a table comes from its header, or from its rows if it has none."""

import pytest

from ckpt_inspect.errors import CheckpointError
from ckpt_inspect.tables import records

HEADINGS = ("source", "target")


@pytest.mark.parametrize(
    ("text", "line", "last_row"),
    [
        ("Renames, v2, final\n\nSource;Target\na,b,c;d\n", 4, ["a,b,c", "d"]),
        ("n\tsource\tnote\ttarget\n1\ta\tx; y\tb\n", 2, ["1", "a", "x; y", "b"]),
        ("| source | target |\n| a | b |\n", 2, ["", "a", "b", ""]),
        ("sep=:\na:b,c\n", 2, ["a", "b,c"]),
        ("a;b;x, y\nc;d;p, q\n", 2, ["c", "d", "p, q"]),
        ("a;b;x, y, z\nc;d\n", 2, ["c", "d"]),
        ("a|b,c\nd,e\n", 2, ["d", "e"]),
        ("\ta,b\n\tc,d\n", 2, ["c", "d"]),
    ],
)
def test_delimiter(text, line, last_row):
    assert records(text, "t.csv", HEADINGS)[-1] == (line, last_row)


@pytest.mark.parametrize("rows", [0, 2, 50_000])
def test_an_open_quote_is_reported_with_its_line(rows):
    with pytest.raises(CheckpointError, match=r"t\.csv, line 2: not a table"):
        records('source,target\n"a,b\n' + "c,d\n" * rows, "t.csv", HEADINGS)
