"""What a commit owes to the results and rejected topics.

It is part of the checkpoint and is published afterwards, so whoever restores the lane publishes it again.
"""

import uuid
from collections.abc import Iterable, Iterator

import orjson
import polars as pl

from fleetprof.broker.sender import Message
from fleetprof.broker.topics import RESULTS
from fleetprof.records.results import DETAIL_KINDS, Results

_SCHEMA = pl.Schema({"topic": pl.String, "key": pl.Binary, "value": pl.Binary, "headers": pl.Binary})
# A row can add a few hundred kilobytes to this.
_BYTES_A_MESSAGE = 500_000


def fill(results: Results, rejections: Iterable[Message]) -> pl.DataFrame:
    rows = [
        (m.topic, m.key, m.value, orjson.dumps({name: value.decode() for name, value in m.headers or ()}))
        for m in rejections
    ]
    return pl.concat([pl.DataFrame(rows, _SCHEMA, orient="row"), *_result_messages(results)])


def _result_messages(results: Results) -> Iterator[pl.DataFrame]:
    """JSON lines, one message for each device, or several if it has many rows."""
    commit_id = uuid.uuid4().hex[:16]
    lines = [
        rows.select(
            key=pl.format("{}/{}", "host", "device"),
            line=pl.struct(
                pl.format(f"{commit_id}-{kind}-{{}}", pl.int_range(pl.len())).alias("id"),
                pl.lit(kind).alias("kind"),
                pl.exclude("source"),
            ).struct.json_encode(),
        )
        for kind, rows in results.items()
        if kind not in DETAIL_KINDS
    ]
    if lines:
        part = pl.col("line").str.len_bytes().cast(pl.Int64).cum_sum().over("key") // _BYTES_A_MESSAGE
        grouped = (
            pl.concat(lines).group_by("key", part.alias("part")).agg(value=pl.col("line").str.join("\n"))
        )
        yield grouped.select(pl.lit(RESULTS).alias("topic"), "key", "value", headers=None).cast(_SCHEMA)


def messages(outbox: pl.DataFrame) -> Iterator[Message]:
    for topic, key, value, headers in outbox.iter_rows():
        pairs = [(name, text.encode()) for name, text in orjson.loads(headers).items()] if headers else None
        yield Message(topic, key, value, pairs)
