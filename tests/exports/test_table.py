import csv
import io

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import ckpt_inspect as ci
from ckpt_inspect import exports
from tests.builders import TRANSPOSE, entry
from tests.exports import every_op

HEADER = "target,shape,dtype,sources,ops,status\n"


def rows_of(mapping):
    return list(csv.reader(io.StringIO(exports.dumps(mapping, ".csv").removeprefix("\ufeff"))))


def written(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


def test_the_table_imports_back_to_the_same_file(tmp_path):
    mapping = every_op.mapping()
    assert ci.Mapping.load(exports.export(mapping, tmp_path / "m.csv")).dumps() == mapping.dumps()


@pytest.mark.parametrize(
    "name",
    [
        "=cmd|'/c calc'!A1",
        "+1",
        "-a",
        "@SUM(A1)",
        "0.10",
        "1e5",
        "3-4",
        "TRUE",
        "mar-1",
        "'a",
        "007",
    ],
)
def test_cells_stay_text_in_a_spreadsheet(name):
    mapping = ci.Mapping([entry(name, (1,), name, why=name)])
    cells = dict(zip(*rows_of(mapping), strict=True))
    assert {cells[column][0] for column in ("target", "sources", "why")} <= {"'", "["}
    assert ci.Mapping.loads(exports.dumps(mapping, ".csv")) == mapping


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.text(), st.lists(st.text(), min_size=1, max_size=3))
@example("a;b", ["x, y", " z", "[w"])
def test_any_name_survives(target, sources):
    mapping = ci.Mapping([entry(target, (1,), sources)])
    assert ci.Mapping.loads(exports.dumps(mapping, ".csv")) == mapping


@pytest.mark.parametrize(
    "edit",
    [
        lambda rows: written(rows, delimiter=";").encode("utf-8-sig"),
        lambda rows: written(rows, delimiter="\t").encode("utf-16"),
        lambda rows: b"sep=;\n" + written(rows, delimiter=";").encode(),
        lambda rows: written([["Our port, v2"], [], *rows[:4], [""] * 11, *rows[4:]]).encode(),
        lambda rows: written([[f" {cell.upper()} " for cell in rows[0]], *rows[1:]]).encode(),
        lambda rows: written([["note", *row[::-1]] for row in rows]).encode(),
    ],
)
def test_tables_as_people_save_them(tmp_path, edit):
    mapping = every_op.mapping()
    (tmp_path / "m.txt").write_bytes(edit(rows_of(mapping)))
    assert ci.Mapping.load(tmp_path / "m.txt").dumps() == mapping.dumps()


def test_cells_as_people_type_them():
    text = HEADER + (
        "w,3x2,FP16,k,Transpose,Confirmed\n"
        'b,"(4,)",float32,x + y,"{\u201cop\u201d: \u201csum\u201d}",sure\n'
    )
    assert ci.Mapping.loads(text).entries == (
        entry("w", (3, 2), "k", TRANSPOSE, dtype="float16", status="confirmed"),
        entry("b", (4,), ["x", "y"], {"op": "sum"}),
    )


def test_every_mistake_gets_its_line():
    rows = ["a,[2],float32,a,,confirmd", "b,2.5,float32,b,,sure", "c,[2],float32,c,{,sure"]
    text = f"Title\n\n{HEADER}" + "\n".join(rows)
    with pytest.raises(ci.CheckpointError) as caught:
        ci.Mapping.loads(text, "m.csv")
    for expected in (
        "line 4: a: 'confirmd'",
        "Did you mean 'confirmed'",
        "line 5: a shape",
        "line 6",
    ):
        assert expected in str(caught.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("source,target\na,b\n", "rename"),
        (HEADER.replace("ops", "opps") + "w,2x2,float32,k,transpose,sure", "'ops'"),
        (HEADER.replace("ops", "steps") + "w,2x2,float32,k,transpose,sure", "'ops'"),
        (HEADER + "w,[2, 2],float32,k,,sure", "line 2"),
        (HEADER + 'w,[2],float32,k,,sure\nv,[2],float32,"k,,sure\nu,[2],float32,k,,sure', "line 3"),
        ("just words", "not a mapping"),
        ("<!DOCTYPE html>", "report"),
        ("", "empty"),
    ],
)
def test_other_tables_are_refused(text, cause):
    with pytest.raises(ci.CheckpointError, match=cause):
        ci.Mapping.loads(text)
