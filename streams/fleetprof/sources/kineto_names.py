"""Turns the names and arguments in a Kineto trace into op types, shapes and data types."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import orjson

from fleetprof.records.kinds import MAX_TENSOR_BYTES, NA

COLLECTIVE_KERNEL = re.compile(r"(?:void )?(?:nccl|rccl|msccl)\w*Kernel")

# C++ types, in msprof's words.
_DTYPES = {
    "float": "FLOAT",
    "double": "DOUBLE",
    "c10::Half": "FLOAT16",
    "c10::BFloat16": "DT_BF16",
    "bool": "BOOL",
    "signed char": "INT8",
    "unsigned char": "UINT8",
    "int": "INT32",
    "c10::complex<float>": "COMPLEX64",
    "c10::complex<double>": "COMPLEX128",
    **dict.fromkeys(("short", "short int"), "INT16"),
    **dict.fromkeys(("long", "long int", "long long", "__int64"), "INT64"),
}
_COLLECTIVES = ("allreduce", "allgather", "reducescatter", "alltoall", "broadcast", "sendrecv", "reduce")


def unescaped(text: str) -> str:
    """Kineto does not escape backslashes, so a name that is no JSON string stands as it is."""
    with suppress(orjson.JSONDecodeError):
        return str(orjson.loads(f'"{text}"'))
    return text


@lru_cache(maxsize=4096)
def short_name(kernel: str) -> str:
    """The function's own name, without return type, namespaces, template arguments or parameters."""
    depth, outside = 0, []
    for part in re.split(r"([<>()])", kernel.replace("(anonymous namespace)::", "")):
        if part == "(" and depth == 0:
            break
        depth += (part == "<") - (part == ">")
        if depth == 0 and part != ">":
            outside.append(part)
    words = "".join(outside).split()
    if depth or not words or (len(words) > 1 and words[0] != "void" and "::" not in words[0]):
        return kernel or NA
    name = words[-1].rpartition("::")[2]
    # CUTLASS runs every kernel through one template, whose argument is the real name.
    if wrapped := re.search(r"cutlass::(?:Kernel2?|device_kernel)<(?:\w+::)*(\w+)", kernel):
        return wrapped[1]
    return name or kernel


def copy_type(name: str) -> str:
    """`Memcpy HtoD (Pageable -> Device)` is a `Memcpy HtoD`."""
    return name.partition(" (")[0] or NA


def collective_type(kernel: str, stated: str | None) -> str:
    """What PyTorch asked for, if the trace says: NCCL runs an all-to-all as SendRecv."""
    name = (stated or short_name(kernel)).replace("_", "").lower()
    known = next((collective for collective in _COLLECTIVES if collective in name), None)
    return f"nccl:{known or stated}" if known or stated else short_name(kernel)


def input_tensors(dims: str | None, types: str | None) -> tuple[str, str]:
    """The shapes and data types of an op's arguments. As in msprof, only tensors are listed."""
    try:
        shapes, names = orjson.loads(dims or "[]"), orjson.loads(types or "[]")
    except orjson.JSONDecodeError:
        return NA, NA
    if len(names) != len(shapes):
        tensors = [(shape, NA) for shape in shapes if shape]
    else:
        tensors = [pair for pair in zip(shapes, names, strict=True) if pair[0] or pair[1] in _DTYPES]
    joined = ";".join(_shape(shape) for shape, _ in tensors)
    dtypes = ";".join(_DTYPES.get(name, name.removeprefix("c10::").upper()) for _, name in tensors)
    # A fused optimizer's op lists every parameter of the model.
    if not tensors or max(len(joined), len(dtypes)) > MAX_TENSOR_BYTES:
        return NA, NA
    return joined, dtypes if len(names) == len(shapes) else NA


def _shape(shape: Any) -> str:
    """A list of tensors keeps their brackets."""
    return orjson.dumps(shape).decode().removeprefix("[").removesuffix("]")
