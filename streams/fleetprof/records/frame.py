"""A frame, the unit that travels in one Kafka message, and its bytes.

The layout: a fixed prefix, a JSON header, then one zstd block that holds an Arrow IPC record batch for each
table the header lists. The format version fixes the tables' schemas, so frames do not repeat them.
A `pmu` table may have a third part, which holds its `values` as packed_values.py describes.
"""

import struct
from dataclasses import asdict, dataclass, field
from typing import Any

import crc32c
import orjson
import pyarrow as pa

from fleetprof.errors import BadInputError
from fleetprof.records.columns import Records
from fleetprof.records.kinds import MAX_ID_BYTES, PMU, SESSION, SOURCE_FIELDS, TABLE_KINDS, TOPICS, Topic
from fleetprof.records.packed_values import pack_values, unpack_values
from fleetprof.records.rules import checked_values
from fleetprof.records.session import Session, Source

FORMAT_VERSION = 1
# Not valid UTF-8, so that no JSON message starts with it.
MAGIC = b"\xffFPF"
MAX_INFLATED_BYTES = 8 * 2**20

# Magic, version, CRC-32C of all that follows the prefix, header length.
_PREFIX = struct.Struct("<4sHII")
_ZSTD = pa.Codec("zstd", compression_level=1)


@dataclass(slots=True)
class Frame:
    source: Source
    topic: Topic
    records: Records = field(default_factory=Records)
    session: Session | None = None
    # The format and framing that numbered this source's records; None for JSON, which has no numbers.
    reading: str | None = None
    # How many records of this source came before on this topic.
    first: int = 0
    # No later record on this topic starts (tasks) or ends (pmu) before this time.
    watermark_ns: int = 0
    # Whether a `session_end` record follows the tables.
    ends: bool = False
    # On a source's last frame: how many records it sent on each topic.
    totals: dict[str, int] | None = None
    # The size of its tables, once decoded.
    inflated_bytes: int = 0

    @property
    def size(self) -> int:
        """How many record numbers the frame takes."""
        return len(self.records) + self.ends


def is_frame(message: bytes) -> bool:
    return message.startswith(MAGIC)


def encode_frame(frame: Frame) -> bytes:
    sections, parts = [], []
    for name, table in frame.records.tables.items():
        table, *packed = (name == PMU.name and pack_values(table)) or (table,)
        batches = [table, frame.records.shared[name]] if name in frame.records.shared else [table]
        buffers = [*(batch.serialize() for batch in batches), *map(pa.py_buffer, packed)]
        sections.append([name, *(buffer.size for buffer in buffers)])
        parts += buffers
    header = {
        **{name: getattr(frame.source, name) for name in ("host", "device", "session")},
        **{
            name: getattr(frame, name)
            for name in ("topic", "reading", "first", "watermark_ns", "ends", "totals")
        },
        "about": frame.session and asdict(frame.session),
        "tables": sections,
    }
    return pack(orjson.dumps(header), _ZSTD.compress(b"".join(parts), asbytes=True))


def pack(header: bytes, body: bytes) -> bytes:
    checksum = crc32c.crc32c(body, crc32c.crc32c(header))
    return _PREFIX.pack(MAGIC, FORMAT_VERSION, checksum, len(header)) + header + body


def unpack(message: bytes) -> tuple[memoryview, memoryview]:
    """A frame's header and compressed body, once its version and checksum hold."""
    if len(message) < _PREFIX.size:
        raise BadInputError("the frame is cut short")
    _, version, checksum, header_size = _PREFIX.unpack_from(message)
    if version != FORMAT_VERSION:
        raise BadInputError(
            f"the frame has format version {version}, and this release reads {FORMAT_VERSION}: "
            "upgrade workers before collectors"
        )
    rest = memoryview(message)[_PREFIX.size :]
    if crc32c.crc32c(rest) != checksum:
        raise BadInputError("the frame is corrupt or cut short: its checksum is wrong")
    return rest[:header_size], rest[header_size:]


def decode_frame(message: bytes) -> Frame:
    """Raises BadInputError unless the frame is whole and well formed. The engine judges its values."""
    header_bytes, body = unpack(message)
    try:
        header = orjson.loads(header_bytes)
        frame = _from_header(header)
        _read_tables(frame, header["tables"], body)
    except KeyError as error:
        raise BadInputError(f"the frame is malformed: missing or unknown {error!s:.60}") from error
    except (ValueError, TypeError, AttributeError, OSError, EOFError, pa.ArrowException) as error:
        raise BadInputError(f"the frame is malformed: {error!s:.200}") from error
    return frame


def _count(value: Any, name: str, bits: int = 48) -> int:
    if type(value) is not int or not 0 <= value < 2**bits:
        raise ValueError(f"`{name}` must be a whole number below 2^{bits}")
    return value


def _from_header(header: dict[str, Any]) -> Frame:
    topic, reading, about, totals = header["topic"], header["reading"], header["about"], header["totals"]
    if topic not in TOPICS:
        raise ValueError(f"`topic` must be one of {', '.join(TOPICS)}")
    if reading is not None and not (type(reading) is str and 0 < len(reading) <= MAX_ID_BYTES):
        raise ValueError("`reading` must be a short text")
    return Frame(
        source=Source(**checked_values(SOURCE_FIELDS, header)),
        topic=topic,
        session=None if about is None else Session(**checked_values(SESSION.fields, about)),
        reading=reading,
        first=_count(header["first"], "first"),
        watermark_ns=_count(header["watermark_ns"], "watermark_ns", 62),
        ends=header["ends"] is True,
        totals=None if totals is None else {name: _count(totals[name], "totals") for name in TOPICS},
    )


def _read_tables(frame: Frame, sections: list[list[Any]], compressed: memoryview) -> None:
    inflated = sum(_count(size, "tables") for _, *sizes in sections for size in sizes)
    if inflated > MAX_INFLATED_BYTES:
        raise BadInputError(f"the frame inflates to {inflated} bytes, and the limit is {MAX_INFLATED_BYTES}")
    frame.inflated_bytes = inflated
    body, offset = _ZSTD.decompress(compressed, decompressed_size=inflated), 0

    def read(size: int, schema: pa.Schema) -> pa.RecordBatch:
        nonlocal offset
        message = pa.ipc.read_message(body.slice(offset, size))
        offset += size
        _refuse_inner_compression(message)
        batch = pa.ipc.read_record_batch(message, schema)
        batch.validate(full=True)
        # Columns may overlap in a forged body, but an honest row takes at least four bytes of its own.
        if batch.num_rows * 4 > size:
            raise ValueError("a table has more rows than bytes")
        return batch

    for name, size, *more_sizes in sections:
        kind = TABLE_KINDS[name]
        if kind.topic != frame.topic or name in frame.records.tables:
            raise ValueError(f"a {frame.topic} frame cannot hold this `{name}` table")
        frame.records.tables[name] = read(size, kind.schema)
        if kind.shared_fields:
            size, *more_sizes = more_sizes
            frame.records.shared[name] = read(size, kind.shared_schema)
        if kind is PMU and more_sizes:
            (size,) = more_sizes
            table = unpack_values(frame.records.tables[name], memoryview(body)[offset : offset + size])
            frame.records.tables[name] = table
            frame.inflated_bytes += table["values"].nbytes
        elif more_sizes:
            raise ValueError(f"the `{name}` table has more parts than its kind")


def _refuse_inner_compression(message: pa.ipc.Message) -> None:
    """Arrow would inflate a compressed batch to any size that it claims, and offers no way to ask first.

    So this follows the message's FlatBuffer from Message.header to RecordBatch.compression.
    """
    data = memoryview(message.metadata)

    def slot(table: int, index: int) -> int:
        vtable = table - struct.unpack_from("<i", data, table)[0]
        present = 4 + 2 * index < struct.unpack_from("<H", data, vtable)[0]
        return int(struct.unpack_from("<H", data, vtable + 4 + 2 * index)[0]) if present else 0

    if message.type != "record batch" or message.metadata_version != pa.ipc.MetadataVersion.V5:
        raise ValueError("a table is not an Arrow record batch of version 5")
    root = struct.unpack_from("<I", data)[0]
    if not (header := slot(root, 2)):
        raise ValueError("a table has no header")
    if slot(root + header + struct.unpack_from("<I", data, root + header)[0], 3):
        raise ValueError("a table is compressed twice")
