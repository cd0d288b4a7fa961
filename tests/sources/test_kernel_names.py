import re

import polars as pl
import pytest

from fleetprof.sources.kernel_names import communication_op_type, kernel_op_type
from tests.sources.samples import read


def derived(name):
    return pl.select(kernel_op_type(pl.lit(name))).item()


@pytest.fixture(scope="module")
def real_sets(captures):
    return [
        path for path in sorted(captures.iterdir()) if path.name.startswith(("raw", "torch", "kernel", "ms"))
    ]


def typed_rows(sets, kind):
    parts = [part for path in sets for each in read(path, with_pmu=False).recordings for part in each.parts]
    rows = pl.concat(part.rows(kind).select("op_name", "op_type") for part in parts if kind in part.tables)
    return rows.filter(pl.col("op_type") != "N/A").group_by("op_name", "op_type").len()


def test_kernel_types_agree_with_msprof_s_in_the_real_captures(real_sets):
    pairs = typed_rows(real_sets, "task_info").with_columns(ours=kernel_op_type(pl.col("op_name")))
    answered = pairs.filter(pl.col("ours") != "N/A")
    wrong = answered.filter(pl.col("ours") != pl.col("op_type"))
    for title, rows in {"all": pairs, "answered": answered, "wrong": wrong}.items():
        print(f"{title}: {rows.height} pairs, {rows['len'].sum()} executions")
    # In both it is the table that is odd: one has the type `0`, the other a name that no release has.
    assert set(wrong["op_name"]) == {"NonZero_MemSet", "aclnnMatmul_MatMulV3Common_MatMulV5"}
    assert answered["len"].sum() > 0.7 * pairs["len"].sum()


def test_compiled_kernels_names_give_the_type_of_their_op(captures):
    """msPTI reports these names. Only the raw captures' dictionaries have them."""
    checked = set()
    for dictionary in captures.glob("raw-*/*/host/data/unaging.additional.hash_dic.slice_0"):
        if names := re.findall(r":(\w+_[0-9a-f]{32}\w*)", dictionary.read_text(errors="replace")):
            types = set(typed_rows([dictionary.parents[2]], "task_info")["op_type"])
            assert not types or set(map(derived, names)) <= types
            checked |= set(map(derived, names))
    assert checked == {"Add", "Eye"}


def test_communication_types_agree_with_msprof_s_in_the_real_captures(real_sets):
    pairs = typed_rows(real_sets, "communication")
    print(f"communication: {pairs.height} pairs")
    assert pairs.height > 40
    assert pairs.filter(communication_op_type(pl.col("op_name")) != pl.col("op_type")).is_empty()


@pytest.mark.parametrize(
    "name", ["Conv2D1", "GatherV2", "LayerNorm12", "matmul_kernel", "aclnnAdd", "N/A", ""]
)
def test_a_name_that_does_not_settle_the_type_gets_none(name):
    assert derived(name) == "N/A"
