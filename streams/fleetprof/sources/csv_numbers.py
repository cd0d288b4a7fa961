"""Numbers as msprof writes them, and as spreadsheets write them back."""

import re

import polars as pl

# What msprof, pandas and spreadsheets put in a cell that has no value.
BLANKS = ["", "N/A", "n/a", "NA", "#N/A", "nan", "NaN", "null", "NULL", "None"]
# A spreadsheet keeps 15 digits, and an epoch time in microseconds has 16 before the point.
SCIENTIFIC = r"^\s*\d([.,]\d{0,14})?[eE]\+?0*1\d\s*$"
_OTHER_MARK = {".": ",", ",": "."}


def decimal_mark(cells: list[str]) -> str:
    """The mark that more of these numbers have last."""
    marks = [found[1] for cell in cells if (found := re.search(r"([.,])[^.,]*$", cell))]
    return "," if marks.count(",") > marks.count(".") else "."


def column_mark(cells: pl.Series, table_mark: str) -> str:
    """The table's decimal mark, unless this column never has it and plainly uses the other one."""
    other = _OTHER_MARK[table_mark]
    not_thousands = rf"^\s*((0|\d{{4,}})[{other}]\d+|\d+[{other}](\d{{1,2}}|\d{{4,}}))\s*$"
    differs = (
        not cells.str.contains(table_mark, literal=True).any() and cells.str.contains(not_thousands).any()
    )
    return other if differs else table_mark


def plain_number(cell: pl.Expr, mark: str, whole: bool = False) -> pl.Expr:
    """The text with a decimal point and no thousands separators; null where it is ambiguous.

    Among numbers with a decimal point, 1,234 may be a thousand or a slip, unless the column is `whole`.
    """
    other = _OTHER_MARK[mark]
    group = rf"[{other}\s'\u2019]"
    text = cell.str.strip_chars()
    grouped = text.str.contains(rf"^-?[1-9]\d{{0,2}}({group}\d{{3}})+([{mark}]\d*)?$")
    plain = pl.when(grouped).then(text.str.replace_all(group, "")).otherwise(text)
    if mark == ",":
        plain = plain.str.replace(",", ".", literal=True)
    return plain if whole else pl.when(~text.str.contains(rf"^[1-9]\d{{0,2}}[{other}]\d{{3}}$")).then(plain)


def thousandths(cells: pl.Series, mark: str) -> pl.Series:
    """1000 times each number, or null. A float would lose the last digits of an epoch time."""

    def exact(text: pl.Expr) -> pl.Series:
        scaled = text.cast(pl.Decimal(38, 3), strict=False).to_physical().cast(pl.Int64, strict=False)
        return cells.to_frame("cell").select(scaled).to_series()

    if mark == "." and not (values := exact(pl.col("cell").str.strip_chars_end())).has_nulls():
        return values
    return exact(plain_number(pl.col("cell"), column_mark(cells, mark)))
