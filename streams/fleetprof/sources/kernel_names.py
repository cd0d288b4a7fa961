"""Op types from kernel names, for sources that give none. A name that could mean two types gets N/A."""

import polars as pl

from fleetprof.records.kinds import NA

_TYPE = "([A-Z][A-Za-z0-9]*)"

# The first that matches wins.
_KERNEL_PATTERNS = (
    # A compiled kernel: the type, a hash of its variant, and a tiling key.
    rf"^{_TYPE}_[0-9a-f]{{32}}(?:_|$)",
    # A launch through aclnn: the API, the implementation, the type.
    rf"^aclnn[A-Za-z0-9]+_[A-Za-z0-9]+_{_TYPE}$",
    # Helpers that the compiler puts before an op.
    r"^[A-Za-z0-9]+_(MemSet)$",
    r"^trans_(TransData|Cast)_\d+$",
    # An op launched under its own type. A last digit may be a counter (Conv2D1) or a version (GatherV2).
    r"^([A-Z][a-z](?:[A-Za-z0-9]*[A-Za-z])?)$",
)

_CORES = {
    "KERNEL_AICORE": "AI_CORE",
    "KERNEL_AIVEC": "AI_VECTOR_CORE",
    "KERNEL_AICPU": "AI_CPU",
    "KERNEL_MIX_AIC": "MIX_AIC",
    "KERNEL_MIX_AIV": "MIX_AIV",
}


def kernel_op_type(name: pl.Expr) -> pl.Expr:
    return pl.coalesce(*(name.str.extract(pattern) for pattern in _KERNEL_PATTERNS), pl.lit(NA))


def communication_op_type(name: pl.Expr) -> pl.Expr:
    """msprof numbers each op after its type, as in hcom_allReduce__586_0_1."""
    return name.str.replace(r"(_\d+){2,3}$", "")


def core_type(mspti_type: pl.Expr) -> pl.Expr:
    """In msprof's words, so that a live job compares with a capture."""
    return mspti_type.replace(_CORES)
