"""Kernels as an Ascend 910B names them, each with a duration estimated from its arithmetic and its bytes."""

from dataclasses import dataclass, field
from math import prod

CHIP = "Ascend910B"
CUBE_CORES = 20
VECTOR_CORES = 40
CYCLES_A_MICROSECOND = 1650

_FLOPS_A_NS = 280_000
_BYTES_A_NS = 1_000
_LAUNCH_NS = {"AI_CORE": 4_000, "AI_VECTOR_CORE": 2_500, "MIX_AIC": 15_000, "AI_CPU": 90_000}
_ITEM_BYTES = {"DT_BF16": 2, "FLOAT": 4, "INT64": 8}

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Kernel:
    """Two kernels are equal when their signatures are."""

    op_type: str
    task_type: str
    inputs: tuple[Shape, ...]
    dtype: str
    op_name: str = field(compare=False)
    output: Shape = field(compare=False)
    flops: int = field(default=0, compare=False)

    @property
    def arithmetic_ns(self) -> float:
        return self.flops / _FLOPS_A_NS

    @property
    def transfer_ns(self) -> float:
        return sum(map(prod, (*self.inputs, self.output))) * _ITEM_BYTES[self.dtype] / _BYTES_A_NS

    @property
    def duration_ns(self) -> float:
        return _LAUNCH_NS[self.task_type] + max(self.arithmetic_ns, self.transfer_ns)

    def description(self) -> dict[str, str | int]:
        """The fields of a task info that depend on the kernel alone."""
        fields: dict[str, str | int] = {
            "op_name": self.op_name,
            "op_type": self.op_type,
            "task_type": self.task_type,
            "block_num": {"AI_VECTOR_CORE": VECTOR_CORES, "AI_CPU": 1}.get(self.task_type, CUBE_CORES),
            "mix_block_num": VECTOR_CORES if self.task_type == "MIX_AIC" else 0,
            "hf32": "NO",
        }
        for side, shapes in {"input": self.inputs, "output": (self.output,)}.items():
            fields[f"{side}_shapes"] = ";".join(",".join(map(str, shape)) for shape in shapes)
            fields[f"{side}_dtypes"] = ";".join([self.dtype] * len(shapes))
            fields[f"{side}_formats"] = ";".join(["ND"] * len(shapes))
        return fields


def _multiplication(left: Shape, right: Shape, output: Shape, inner: int) -> Kernel:
    name, flops = "aclnnMatmul_MatMulV3Common_MatMulV3", 2 * prod(output) * inner
    return Kernel("MatMulV3", "AI_CORE", (left, right), "DT_BF16", name, output, flops)


def linear(tokens: int, inputs: int, outputs: int) -> Kernel:
    return _multiplication((tokens, inputs), (outputs, inputs), (tokens, outputs), inputs)


def linear_gradients(tokens: int, inputs: int, outputs: int) -> tuple[Kernel, Kernel]:
    """By the input, then by the weight."""
    return (
        _multiplication((tokens, outputs), (outputs, inputs), (tokens, inputs), outputs),
        _multiplication((tokens, outputs), (tokens, inputs), (outputs, inputs), tokens),
    )


def vector(op_type: str, *inputs: Shape, output: Shape | None = None, dtype: str = "DT_BF16") -> Kernel:
    name = f"aclnn{op_type}_{op_type}AiCore_{op_type}"
    return Kernel(op_type, "AI_VECTOR_CORE", inputs, dtype, name, inputs[0] if output is None else output)


def attention(op_type: str, query: Shape, cache: Shape, flops: int) -> Kernel:
    name = f"aclnn{op_type}_{op_type}_{op_type}"
    return Kernel(op_type, "MIX_AIC", (query, cache, cache), "DT_BF16", name, query, flops)


def on_cpu(op_type: str, *inputs: Shape) -> Kernel:
    """An op on int64, which the AI cores leave to the AI CPU."""
    return Kernel(op_type, "AI_CPU", inputs, "INT64", f"aclnn{op_type}_{op_type}AiCpu_{op_type}", inputs[0])
