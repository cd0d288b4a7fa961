"""A store seen through its sessions' labels."""

import orjson
import polars as pl

from fleetprof.views.view import Rows


class Labelled:
    """The rows of sessions that have all these labels. A session's id, chip and rank count as labels."""

    def __init__(self, store: Rows, labels: dict[str, str]) -> None:
        self._store = store
        sessions = store.scan("session").collect()
        own = [name for name in ("session", "chip", "rank") if name in labels]
        wanted = {key: value for key, value in labels.items() if key not in own}.items()
        fitting = [
            each for each in sessions["labels"].unique() if wanted <= orjson.loads(each or "{}").items()
        ]
        tests = [pl.col(name).cast(pl.String) == labels[name] for name in own]
        self._sources = sessions.filter(pl.col("labels").is_in(fitting), *tests)["source"].unique()

    def scan(self, kind: str) -> pl.LazyFrame:
        return self._store.scan(kind).filter(pl.col("source").is_in(self._sources.implode()))
