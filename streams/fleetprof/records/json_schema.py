"""JSON Schemas of every message. `python -m fleetprof.records.json_schema FOLDER` writes them."""

import sys
from pathlib import Path
from typing import Any

import orjson
import polars as pl

from fleetprof.records.frame import FORMAT_VERSION
from fleetprof.records.kinds import (
    KINDS,
    MAX_ID_BYTES,
    MAX_LABEL_BYTES,
    NO_ID,
    SESSION,
    SOURCE_FIELDS,
    TABLE_KINDS,
    TOPICS,
    Field,
)
from fleetprof.records.results import DETAIL_KINDS, ROW_SCHEMAS
from fleetprof.records.rules import JSON_TYPES

Schema = dict[str, Any]

_COUNT = {"type": "integer", "minimum": 0}


def _field(field: Field) -> Schema:
    json_type = JSON_TYPES[field.type]
    limits: dict[str, Schema] = {
        "integer": {"minimum": 0, "maximum": field.limit},
        "string": {"enum": field.choices} if field.choices else {"maxLength": field.limit},
        "array": {"items": {"type": ["number", "null"]}, "maxItems": field.limit},
        "object": {
            "propertyNames": {"maxLength": MAX_ID_BYTES},
            "additionalProperties": {"type": "string", "maxLength": MAX_LABEL_BYTES},
            "maxProperties": field.limit,
        },
    }
    schema = {"description": field.doc, "type": json_type if field.required else [json_type, "null"]}
    default = {} if field.required or field.default in (None, NO_ID) else {"default": field.default}
    return schema | limits.get(json_type, {}) | default


def _object(fields: tuple[Field, ...], **more: Schema) -> Schema:
    return {
        "type": "object",
        "required": [*more, *(field.name for field in fields if field.required)],
        "properties": more | {field.name: _field(field) for field in fields},
    }


def _column(dtype: pl.DataType) -> Schema:
    if isinstance(dtype, pl.List):
        item = "integer" if dtype.inner.is_integer() else "number" if dtype.inner.is_float() else "string"
        return {"type": "array", "items": {"type": item}}
    return {
        "type": ["integer" if dtype.is_integer() else "boolean" if dtype == pl.Boolean else "string", "null"]
    }


def _result() -> Schema:
    def row(kind: str) -> Schema:
        columns = {name: _column(dtype) for name, dtype in ROW_SCHEMAS[kind].items() if name != "source"}
        properties = {"id": {"type": "string"}, "kind": {"const": kind}, **columns}
        return {"type": "object", "required": list(properties), "properties": properties}

    description = "One line of a message on the results topic. A line that is sent again keeps its `id`."
    return {
        "description": description,
        "oneOf": [row(kind) for kind in ROW_SCHEMAS if kind not in DETAIL_KINDS],
    }


def _frame_header() -> Schema:
    tables = {
        name: [
            [f"{column.name}: {column.type}" for column in part]
            for part in (kind.schema, kind.shared_schema)
            if part
        ]
        for name, kind in TABLE_KINDS.items()
    }
    section = {"type": "array", "prefixItems": [{"enum": list(TABLE_KINDS)}], "items": _COUNT}
    return {
        "description": f"The header of a frame of format version {FORMAT_VERSION}.",
        **_object(
            SOURCE_FIELDS,
            topic={"enum": TOPICS},
            reading={"type": ["string", "null"], "description": "What numbered the records."},
            first=_COUNT | {"description": "How many records of this source came before on this topic."},
            watermark_ns=_COUNT | {"description": "No later record starts (tasks) or ends (pmu) before it."},
            ends={"type": "boolean", "description": "Whether a `session_end` follows the tables."},
            totals={"type": ["object", "null"], "properties": dict.fromkeys(TOPICS, _COUNT)},
            about=_object(SESSION.fields) | {"type": ["object", "null"]},
            tables={
                "type": "array",
                "items": section,
                "description": "Each kind, and its batches' sizes in bytes.",
            },
        ),
        "x-arrow-batches": tables,
    }


def schema_files() -> dict[str, bytes]:
    schemas = {
        name: {"description": kind.doc, **_object((*SOURCE_FIELDS, *kind.fields), kind={"const": name})}
        for name, kind in KINDS.items()
    }
    schemas |= {"frame_header": _frame_header(), "result": _result()}
    return {
        f"{name}.schema.json": orjson.dumps(
            {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": name, **schema},
            option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE,
        )
        for name, schema in schemas.items()
    }


if __name__ == "__main__":
    for file_name, content in schema_files().items():
        (Path(sys.argv[1]) / file_name).write_bytes(content)
