"""A SQLite file, read in bulk and never written to. ADBC fills Arrow arrays with no Python object a cell."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

import polars as pl
import pyarrow as pa

from fleetprof.errors import BadInputError

_MAGIC = b"SQLite format 3\0"
_BATCH_ROWS = 2**18
_SQL_TYPES = {int: "INTEGER", float: "REAL", str: "BLOB"}

Columns = Mapping[str, type[int] | type[float] | type[str]]


def is_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


class Database:
    """Raises BadInputError for whatever SQLite cannot read."""

    def __init__(self, path: Path) -> None:
        # Imported late, so that commands which meet no db start sooner.
        import adbc_driver_manager
        import adbc_driver_sqlite

        if not is_sqlite(path):
            raise BadInputError("it is not a SQLite database" if path.stat().st_size else "the file is empty")
        self._adbc = adbc_driver_manager
        self._open = ExitStack()
        with self._errors_named():
            uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
            file = self._open.enter_context(adbc_driver_sqlite.connect(uri))
            self._connection = self._open.enter_context(self._adbc.AdbcConnection(file))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    @contextmanager
    def _errors_named(self) -> Iterator[None]:
        try:
            yield
        except (self._adbc.Error, pa.ArrowException, OSError) as error:
            cause = str(error).splitlines()[0]
            raise BadInputError(f"the database is damaged or cut short: {cause:.200}") from error

    def _query(self, sql: str) -> Iterator[pl.DataFrame]:
        # A caller may stop halfway, and the connection cannot close before its queries.
        query = self._open.enter_context(ExitStack())
        with self._errors_named(), query:
            statement = query.enter_context(self._adbc.AdbcStatement(self._connection))
            statement.set_options(**{"adbc.sqlite.query.batch_rows": str(_BATCH_ROWS)})
            statement.set_sql_query(sql)
            batches = query.enter_context(pa.RecordBatchReader.from_stream(statement.execute_query()[0]))
            yield from (pl.DataFrame(batch) for batch in batches if batch.num_rows)

    def columns(self, table: str) -> list[str]:
        """Empty for a table that is not there. A view is not a table: its query might never end."""
        sql = (
            f"SELECT CAST(c.name AS BLOB) AS name FROM sqlite_master t, pragma_table_info('{table}') c "
            f"WHERE t.type = 'table' AND t.name = '{table}'"
        )
        return [name for batch in self._query(sql) for name in _decoded(batch["name"])]

    def batches(self, table: str, columns: Columns) -> Iterator[pl.DataFrame]:
        """Rows in stored order, with texts as bytes. An absent column is null; an absent table is empty."""
        if not (present := self.columns(table)):
            return
        wanted = [f'CAST("{n}" AS {_SQL_TYPES[t]}) AS "{n}"' for n, t in columns.items() if n in present]
        for batch in self._query(f"SELECT {', '.join(wanted) or 'NULL'} FROM {table} ORDER BY rowid"):
            given = {name for name in columns if name in present and batch[name].count()}
            yield batch.with_columns(
                (pl.col(name) if name in given else pl.lit(None)).cast(dtype).alias(name)
                for name, dtype in _schema(columns).items()
            ).select(list(columns))

    def read(self, table: str, columns: Columns) -> pl.DataFrame:
        rows = pl.concat([pl.DataFrame(schema=_schema(columns)), *self.batches(table, columns)], rechunk=True)
        return rows.with_columns(_decoded(rows[name]) for name, dtype in columns.items() if dtype is str)


def _schema(columns: Columns) -> pl.Schema:
    return pl.Schema({name: bytes if dtype is str else dtype for name, dtype in columns.items()})


def _decoded(texts: pl.Series) -> pl.Series:
    try:
        return texts.cast(pl.String)
    except pl.exceptions.PolarsError:
        return texts.map_elements(lambda text: text.decode(errors="replace"), pl.String)
