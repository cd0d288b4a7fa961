"""Turns a partition's Kafka messages into frames, and what cannot be taken into rejections."""

import logging
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from fleetprof.broker.rejected import Rejection
from fleetprof.errors import BadInputError
from fleetprof.records.columns import Records
from fleetprof.records.frame import Frame, decode_frame, is_frame
from fleetprof.records.json_lines import JsonLines, Stretch, encode_lines
from fleetprof.records.kinds import TABLE_KINDS, TOPICS

log = logging.getLogger(__name__)

# Bounds the memory of one pass through the engine.
_INFLATED_BYTES_A_PASS = 24 * 2**20
_JSON_BYTES_A_PASS = 32 * 2**20


class Received(NamedTuple):
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes

    def rejected(self, reason: str, value: bytes | None = None) -> Rejection:
        return Rejection(self.topic, self.partition, self.offset, reason, self.key, value or self.value)


@dataclass
class Decoded:
    frames: list[Frame] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    unreadable_frames: int = 0
    bad_lines: int = 0
    # By the id() of each frame. For JSON it is the last message that may hold part of the frame.
    _messages: dict[int, Received] = field(default_factory=dict)

    def rejection(self, frame: Frame, reason: str) -> Rejection:
        """For a frame that the engine has refused."""
        message = self._messages[id(frame)]
        if is_frame(message.value):
            return message.rejected(reason)
        lines = encode_lines(frame.source, frame.records, frame.session, frame.ends)
        return message._replace(topic=frame.topic, key=frame.source.message_key).rejected(reason, lines)

    def add(self, frame: Frame, message: Received) -> None:
        self.frames.append(frame)
        self._messages[id(frame)] = message


def decode_pass(messages: Sequence[Received]) -> tuple[Decoded, int]:
    """As many of the messages as make one pass, and how many that is.

    Frames keep their order, and so does JSON, but a source must not mix the two.
    """
    decoded, inflated, taken = Decoded(), 0, 0
    texts, text_bytes = [], 0
    for message in messages:
        taken += 1
        if is_frame(message.value):
            try:
                frame = decode_frame(message.value)
            except BadInputError as error:
                decoded.rejections.append(message.rejected(str(error)))
                decoded.unreadable_frames += 1
            else:
                decoded.add(frame, message)
                inflated += frame.inflated_bytes
        else:
            texts.append(message)
            text_bytes += len(message.value)
        if inflated >= _INFLATED_BYTES_A_PASS or text_bytes >= _JSON_BYTES_A_PASS:
            break
    return _with_json(decoded, texts), taken


def _with_json(decoded: Decoded, messages: list[Received]) -> Decoded:
    if not messages:
        return decoded
    if any(message.key is None for message in messages):
        log.warning(
            "JSON without a message key can scatter a device over partitions, where it goes unmatched"
        )
    texts = [_as_lines(message.value) for message in messages]
    parser = JsonLines()
    parser.feed(b"\n".join([*texts, b""]))
    for stretch in parser.stretches():
        for frame in _frames(stretch):
            decoded.add(frame, messages[-1])
    if faults := parser.take_faults():
        decoded.bad_lines += len(faults)
        firsts = [0]
        for text in texts:
            firsts.append(firsts[-1] + text.count(b"\n") + 1)
        for place, group in groupby(faults, key=lambda fault: bisect_right(firsts, fault[0]) - 1):
            bad, lines = [(line - firsts[place], cause) for line, cause in group], texts[place].split(b"\n")
            reason = f"line {bad[0][0] + 1}: {bad[0][1]}" + (
                f" (and {len(bad) - 1} more lines)" if bad[1:] else ""
            )
            # Only the bad lines, so that a replay cannot count the good ones twice.
            decoded.rejections.append(
                messages[place].rejected(reason, b"\n".join(lines[line] for line, _ in bad))
            )
    return decoded


def _as_lines(value: bytes) -> bytes:
    return value.removeprefix(b"\xef\xbb\xbf").removesuffix(b"\n")


def _frames(stretch: Stretch) -> Iterator[Frame]:
    for topic in TOPICS:
        tables = {
            name: table for name, table in stretch.records.tables.items() if TABLE_KINDS[name].topic == topic
        }
        about = topic == "tasks" and (stretch.session or stretch.ends)
        if tables or about:
            records = Records(tables, stretch.records.shared)
            yield Frame(
                stretch.source, topic, records, stretch.session, ends=stretch.ends and topic == "tasks"
            )
