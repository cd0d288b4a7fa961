"""A checkpoint's bytes: a fixed prefix, a JSON header, then one compressed Arrow IPC stream a table."""

import io
import struct
from dataclasses import dataclass
from typing import Any

import crc32c
import orjson
import polars as pl

from fleetprof.errors import FleetprofError

FORMAT_VERSION = 1
_MAGIC = b"FPCK"
# Magic, version, CRC-32C of all that follows the prefix, header length.
_PREFIX = struct.Struct("<4sHII")


@dataclass
class Checkpoint:
    facts: dict[str, Any]
    tables: dict[str, pl.DataFrame]

    def encode(self) -> bytes:
        streams = {
            name: table.write_ipc_stream(None, compression="zstd").getvalue()
            for name, table in self.tables.items()
        }
        header = orjson.dumps(
            {"facts": self.facts, "tables": {name: len(data) for name, data in streams.items()}}
        )
        rest = b"".join([header, *streams.values()])
        return _PREFIX.pack(_MAGIC, FORMAT_VERSION, crc32c.crc32c(rest), len(header)) + rest

    @classmethod
    def decode(cls, content: bytes, name: str) -> "Checkpoint":
        magic, version, checksum, header_size = _PREFIX.unpack_from(content.ljust(_PREFIX.size))
        if magic == _MAGIC and version != FORMAT_VERSION:
            raise FleetprofError(
                f"checkpoint {name} has format version {version}, and this release reads {FORMAT_VERSION}: "
                "upgrade fleetprof"
            )
        if magic != _MAGIC or crc32c.crc32c(memoryview(content)[_PREFIX.size :]) != checksum:
            raise FleetprofError(f"checkpoint {name} is damaged: restore the store from a backup")
        reader = io.BytesIO(content)
        reader.seek(_PREFIX.size)
        header = orjson.loads(reader.read(header_size))
        tables = {table: pl.read_ipc_stream(reader.read(size)) for table, size in header["tables"].items()}
        return cls(header["facts"], tables)
