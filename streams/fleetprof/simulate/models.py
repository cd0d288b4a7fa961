"""One step of a transformer in training and in decode, as segments that each hold one collective."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fleetprof.simulate.kernels import Kernel, attention, linear, linear_gradients, on_cpu, vector

LAYERS = 32
_HEAD_SIZE = 128
_VOCABULARY = 19_008


@dataclass(frozen=True)
class Segment:
    kernels: tuple[Kernel, ...]
    collective: str
    elements: int
    # A segment takes a block of memory as it starts, and frees the newest block as it ends.
    takes_bytes: int
    frees: bool = True


@dataclass(frozen=True)
class Model:
    rate: int
    # A step from the number of tokens that each layer sees.
    step: Callable[[Sequence[int]], list[Segment]]
    # Token counts give the signatures their variety: how many there are, and the range that they start with.
    sizes: int
    fewest_tokens: int
    token_span: int

    def token_counts(self, sizes: int) -> list[int]:
        stride = 1 << max(0, (self.token_span // sizes).bit_length() - 1)
        return [self.fewest_tokens + stride * (number + 1) for number in range(sizes)]


_TRAIN_HIDDEN, _TRAIN_FFN, _TRAIN_HEADS, _TRAIN_KV_HEADS = 2048, 5632, 16, 4
_TRAIN_QKV = (_TRAIN_HEADS + 2 * _TRAIN_KV_HEADS) * _HEAD_SIZE
# The inputs and outputs of a layer's four weights.
_QKV, _OUT = (_TRAIN_HIDDEN, _TRAIN_QKV), (_TRAIN_HIDDEN, _TRAIN_HIDDEN)
_UP, _DOWN = (_TRAIN_HIDDEN, 2 * _TRAIN_FFN), (_TRAIN_FFN, _TRAIN_HIDDEN)
_LAYER_WEIGHTS = sum(inputs * outputs for inputs, outputs in (_QKV, _OUT, _UP, _DOWN))


def _training_layer(tokens: int) -> tuple[Segment, Segment]:
    """Forward and backward."""
    state, gain, gated = (tokens, _TRAIN_HIDDEN), (_TRAIN_HIDDEN,), (tokens, 2 * _TRAIN_FFN)
    query, key = (tokens, _TRAIN_HEADS, _HEAD_SIZE), (tokens, _TRAIN_KV_HEADS, _HEAD_SIZE)
    angles, flops = (tokens, 1, _HEAD_SIZE), 8 * tokens**2 * _TRAIN_HIDDEN
    add = vector("Add", state, state)
    forward = (
        vector("RmsNorm", state, gain),
        linear(tokens, *_QKV),
        vector("Cast", angles, dtype="FLOAT"),
        *(vector("RotaryPositionEmbedding", heads, angles, angles) for heads in (query, key)),
        attention("FlashAttentionScore", query, key, flops),
        linear(tokens, *_OUT),
        add,
        vector("RmsNorm", state, gain),
        linear(tokens, *_UP),
        vector("SwiGlu", gated, output=(tokens, _TRAIN_FFN)),
        linear(tokens, *_DOWN),
        add,
    )
    backward = (
        *linear_gradients(tokens, *_DOWN),
        vector("SwiGluGrad", (tokens, _TRAIN_FFN), gated, output=gated),
        *linear_gradients(tokens, *_UP),
        vector("RmsNormGrad", state, state, gain),
        add,
        *linear_gradients(tokens, *_OUT),
        attention("FlashAttentionScoreGrad", query, key, flops * 5 // 2),
        *(vector("RotaryPositionEmbeddingGrad", heads, angles, angles) for heads in (query, key)),
        *linear_gradients(tokens, *_QKV),
        vector("RmsNormGrad", state, state, gain),
        add,
    )
    return (
        Segment(forward, "allGather", _LAYER_WEIGHTS, 34 * tokens * _TRAIN_HIDDEN, frees=False),
        Segment(backward, "reduceScatter", _LAYER_WEIGHTS, takes_bytes=0),
    )


def _training_step(tokens_by_layer: Sequence[int]) -> list[Segment]:
    tokens = tokens_by_layer[0]
    state, logits = (tokens, _TRAIN_HIDDEN), (tokens, _VOCABULARY)
    embedding = (
        on_cpu("Cumsum", (tokens,)),
        vector("GatherV2", (_VOCABULARY, _TRAIN_HIDDEN), (tokens,), output=state),
    )
    loss = (
        linear(tokens, _TRAIN_HIDDEN, _VOCABULARY),
        vector("Cast", logits),
        vector("LogSoftmaxV2", logits, dtype="FLOAT"),
        *linear_gradients(tokens, _TRAIN_HIDDEN, _VOCABULARY),
    )
    # Each device updates an eighth of every weight.
    shards = [(inputs * outputs // 8,) for inputs, outputs in (_QKV, _OUT, _UP, _DOWN)]
    update = tuple(
        kernel
        for shard in shards
        for kernel in (
            vector("ApplyAdamW", shard, shard, shard, shard, dtype="FLOAT"),
            vector("Cast", shard, dtype="FLOAT"),
        )
    )
    forward, backward = zip(*map(_training_layer, tokens_by_layer), strict=True)
    return [
        Segment(embedding, "broadcast", tokens, 2 * tokens * _TRAIN_HIDDEN),
        *forward,
        Segment(loss, "allReduce", tokens, 6 * tokens * _VOCABULARY),
        *reversed(backward),
        Segment(update * LAYERS, "allReduce", 1, 4 * _LAYER_WEIGHTS),
    ]


_DECODE_HIDDEN, _DECODE_FFN, _DECODE_HEADS, _CONTEXT = 5120, 6912, 10, 2048


def _decode_layer(batch: int) -> Segment:
    state, query, key = (batch, _DECODE_HIDDEN), (batch, _DECODE_HEADS, _HEAD_SIZE), (batch, 2, _HEAD_SIZE)
    norm, width = vector("AddRmsNorm", state, state, (_DECODE_HIDDEN,)), _DECODE_HEADS * _HEAD_SIZE
    kernels = (
        norm,
        linear(batch, _DECODE_HIDDEN, width + 4 * _HEAD_SIZE),
        *(vector("RmsNorm", heads, (_HEAD_SIZE,)) for heads in (query, key)),
        vector("ApplyRotaryPosEmb", query, key, (batch, 1, _HEAD_SIZE)),
        vector("ReshapeAndCache", key, key, (batch,)),
        attention(
            "FusedInferAttentionScore", query, (batch, _CONTEXT, *key[1:]), 4 * batch * _CONTEXT * width
        ),
        linear(batch, width, _DECODE_HIDDEN),
        norm,
        linear(batch, _DECODE_HIDDEN, 2 * _DECODE_FFN),
        vector("SwiGlu", (batch, 2 * _DECODE_FFN), output=(batch, _DECODE_FFN)),
        linear(batch, _DECODE_FFN, _DECODE_HIDDEN),
    )
    return Segment(kernels, "allReduce", batch * _DECODE_HIDDEN, 4 * batch * _DECODE_FFN)


def _decode_step(batch_by_layer: Sequence[int]) -> list[Segment]:
    batch = batch_by_layer[0]
    logits = (batch, _VOCABULARY)
    sampling = (
        linear(batch, _DECODE_HIDDEN, _VOCABULARY),
        vector("Cast", logits),
        vector("SoftmaxV2", logits, dtype="FLOAT"),
        vector("ArgMaxV2", logits, output=(batch,), dtype="FLOAT"),
        on_cpu("ScatterElements", (batch, _CONTEXT), (batch, 1), (batch, 1)),
    )
    return [
        *map(_decode_layer, batch_by_layer),
        Segment(sampling, "allGather", batch * _VOCABULARY, 6 * batch * _VOCABULARY),
    ]


MODELS = {
    "train": Model(rate=5_000, step=_training_step, sizes=4, fewest_tokens=1536, token_span=2048),
    "decode": Model(rate=30_000, step=_decode_step, sizes=8, fewest_tokens=0, token_span=64),
}
