import csv
import io

import pytest

from mmwin.errors import MmwinError
from mmwin.utils.tables import Statistic, Table, resolve_table_format, save_table_text


def test_table_markdown_aligns_numbers_and_escapes_markup():
    table = Table(["Run", "AP"], [["a_b|*c*\n", Statistic(1.25, 0.5, 1)], ["_[x](y)", ""]])
    assert table.render("markdown").splitlines() == [
        r"| Run           |        AP |",
        r"| ------------- | --------: |",
        r"| a_b\|\*c\*\\n | 1.2 ± 0.5 |",
        r"| \_[x\](y)     |           |",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("50%_a&b#1$", r"50\%\_a\&b\#1\$"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("[1]*~^", r"{[}1{]}{*}\textasciitilde{}\textasciicircum{}"),
        ("a--b<", r"a-{}-b\textless{}"),
    ],
)
def test_table_latex_escapes_cells_and_headers(text, expected):
    lines = Table([text, "AP"], [[text, Statistic(1, 0.5)]]).render("latex").splitlines()
    assert lines[0] == r"\begin{tabular}{lr}"
    assert lines[2] == rf"{expected} & AP \\"
    assert lines[4] == rf"{expected} & 1.00 $\pm$ 0.50 \\"


def test_table_csv_keeps_formulas_as_text_and_numbers_as_numbers():
    rows = [["=1+1", Statistic(-0.123456, 0.5)], ['a,"b"', Statistic(2)], [" @x", ""], ["-1", ""]]
    assert list(csv.reader(io.StringIO(Table(["+run", "AP"], rows).render("csv")))) == [
        ["'+run", "AP", "AP std"],
        ["'=1+1", "-0.123456", "0.5"],
        ['a,"b"', "2", ""],
        ["' @x", "", ""],
        ["-1", "", ""],
    ]


def test_resolve_table_format_accepts_only_new_or_owned_file(tmp_path):
    path = tmp_path / "table.tex"
    save_table_text("first", path)
    assert resolve_table_format(None, path) == "latex"
    with pytest.raises(MmwinError, match="suffix of latex"):
        resolve_table_format("csv", path)
    with pytest.raises(MmwinError, match="suffix is not one of"):
        resolve_table_format(None, tmp_path / "table.xlsx")
    path.write_text("edited")
    with pytest.raises(MmwinError, match="is not replaced"):
        resolve_table_format(None, path)
