"""Ways to damage a capture file, for fuzz_reader.py. Each says what a reader still owes afterwards."""

import json
import os
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from looptrace import format as fmt
from looptrace.format import Block, Kind, Stream

ABSURD = (-(2**63), -(2**40), -2, -1, 0, 1, 2**15, 2**20, 2**31 - 1, 2**31, 2**32, 2**45, 2**55, 2**62, 2**63 - 1)
ODD = (None, True, "", "x", "\udc80\0</script>", 0.5, 1e308, float("nan"), 10**30, [], [None], [[1]], {}, {"x": 1})


@dataclass
class Harm:
    intact: int = 0
    """The bytes before this are as they were."""
    is_evident: bool = False
    """No sound file looks like this, so the reader must name it."""


def segments(data: bytes, wanted: Stream | None = None) -> Iterator[range]:
    """The offsets of each body in a sound file."""
    offset = fmt.FILE_HEADER.size
    while offset < len(data):
        _, stream, size = fmt.SEGMENT_HEADER.unpack_from(data, offset)
        if wanted in (None, stream):
            yield range(offset + fmt.SEGMENT_HEADER.size, offset + size)
        offset += size


def slots(data: bytes, stream: Stream, size: int) -> list[int]:
    return [at for body in segments(data, stream) for at in body[::size] if any(data[at : at + size])]


def notes(data: bytes) -> dict[int, bytes]:
    """Each note's text, by the offset of its length."""
    found = {}
    for body in segments(data, Stream.NOTES):
        at = body.start
        while at in body and (length := fmt.NOTE_LENGTH.unpack_from(data, at)[0]):
            found[at] = data[at + 8 : at + 8 + length]
            at += 8 + length + -length % 8
    return found


def rewrite_notes(path: Path, texts: list[bytes]) -> None:
    """They move to a new segment at the end, so that they may grow."""
    data = bytearray(path.read_bytes())
    for body in segments(bytes(data), Stream.NOTES):
        data[body.start : body.stop] = bytes(len(body))
    packed = b"".join(fmt.NOTE_LENGTH.pack(len(text)) + text + bytes(-len(text) % 8) for text in texts)
    header = fmt.SEGMENT_HEADER.pack(fmt.SEGMENT_MAGIC, Stream.NOTES, fmt.SEGMENT_HEADER.size + len(packed))
    path.write_bytes(data + header + packed)


def overwrite(path: Path, at: int, content: bytes, is_evident: bool = False) -> Harm:
    with path.open("r+b") as file:
        file.seek(at)
        file.write(content)
    return Harm(at, is_evident)


def _used_offset(path: Path, random: Random) -> int:
    """Most of a small file is unused, and damage there would prove nothing."""
    data = path.read_bytes()
    return random.choice([at for at in range(0, len(data), 8) if any(data[at : at + 8])]) + random.randrange(8)


def _absurd(random: Random, size: int) -> bytes:
    return (random.choice(ABSURD) % 256**size).to_bytes(size, "little")


def _absurd_field(path: Path, random: Random, records: list[int], codes: str) -> Harm:
    if not records:
        return flip_bits(path, random)
    at, place = random.choice(records), random.randrange(len(codes))
    overwrite(path, at + struct.calcsize("<" + codes[:place]), _absurd(random, struct.calcsize("<" + codes[place])))
    return Harm(at)


def truncate(path: Path, random: Random) -> Harm:
    data, at = path.read_bytes(), _used_offset(path, random)
    os.truncate(path, at)
    return Harm(at, at not in (body.start - fmt.SEGMENT_HEADER.size for body in segments(data)))


def flip_bits(path: Path, random: Random) -> Harm:
    data, places = path.read_bytes(), [_used_offset(path, random) for _ in range(random.choice((1, 1, 3, 10)))]
    return Harm(min(overwrite(path, at, bytes([data[at] ^ 1 << random.randrange(8)])).intact for at in places))


def zero_a_block(path: Path, random: Random) -> Harm:
    return overwrite(path, _used_offset(path, random), bytes(random.choice((8, 64, 512, 4096))))


def scramble_a_block(path: Path, random: Random) -> Harm:
    return overwrite(path, _used_offset(path, random), random.randbytes(random.choice((8, 64, 512, 4096))))


def absurd_header(path: Path, random: Random) -> Harm:
    return _absurd_field(path, random, [len(fmt.MAGIC)], "IIqqq")


def absurd_segment(path: Path, random: Random) -> Harm:
    at = random.choice(list(segments(path.read_bytes()))).start - fmt.SEGMENT_HEADER.size
    size = random.choice([size for size in ABSURD if not 64 <= size <= 2**20])
    return overwrite(path, at + 8, struct.pack("<q", size), is_evident=True)


def absurd_note_length(path: Path, random: Random) -> Harm:
    length = fmt.NOTE_LENGTH.pack(random.choice([size for size in ABSURD if size]))
    return overwrite(path, random.choice(list(notes(path.read_bytes()))), length, is_evident=True)


def absurd_event(path: Path, random: Random) -> Harm:
    events = slots(path.read_bytes(), Stream.EVENTS, fmt.EVENT.size)
    return _absurd_field(path, random, events, "".join(fmt.EVENT_FIELDS.values()))


def absurd_reading(path: Path, random: Random) -> Harm:
    readings = slots(path.read_bytes(), Stream.READINGS, fmt.READING.size)
    return _absurd_field(path, random, readings, "".join(fmt.READING_FIELDS.values()))


def absurd_stack(path: Path, random: Random) -> Harm:
    stacks = slots(path.read_bytes(), Stream.STACKS, fmt.STACK.size)
    return _absurd_field(path, random, stacks, "".join(fmt.STACK_FIELDS.values()))


def absurd_frame(path: Path, random: Random) -> Harm:
    frames = slots(path.read_bytes(), Stream.FRAMES, fmt.FRAME.size)
    return _absurd_field(path, random, frames, "".join(fmt.FRAME_FIELDS.values()))


def events_by_offset(data: bytes) -> dict[int, dict[str, int]]:
    offsets = slots(data, Stream.EVENTS, fmt.EVENT.size)
    return {at: dict(zip(fmt.EVENT_FIELDS, fmt.EVENT.unpack_from(data, at), strict=True)) for at in offsets}


def absurd_block(path: Path, random: Random) -> Harm:
    events = events_by_offset(path.read_bytes()).values()
    blocks = [event["value"] for event in events if event["kind"] == Kind.FETCH and event["value"] > 0]
    return _absurd_field(path, random, blocks, "q" * (Block.STAMPS + 12))


def mistake_an_event(path: Path, random: Random) -> Harm:
    """A field takes another event's value: possible in itself, and wrong."""
    if not (events := events_by_offset(path.read_bytes())):
        return flip_bits(path, random)
    at, name = random.choice(list(events)), random.choice(list(fmt.EVENT_FIELDS))
    value = random.choice(list(Kind)) if name == "kind" else random.choice(list(events.values()))[name]
    return overwrite(path, at, fmt.EVENT.pack(*{**events[at], name: value}.values()))


def _with_a_wrong_part(value: Any, random: Random) -> Any:
    if not (value and isinstance(value, dict | list)) or random.random() < 0.1:
        return random.choice(ABSURD if type(value) is int and random.random() < 0.7 else ODD)
    place = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if random.random() < 0.25:
        del value[place]
    else:
        value[place] = _with_a_wrong_part(value[place], random)
    return value


def _change_a_note(path: Path, random: Random, change: Callable[[bytes], list[bytes]]) -> None:
    """Topics are drawn evenly, or nearly every case would be about a thread."""
    texts = list(notes(path.read_bytes()).values())
    topics = [json.loads(text)["topic"] for text in texts]
    topic = random.choice(sorted(set(topics)) + ["loader"] * 4 * ("loader" in topics))
    place = random.choice([place for place, other in enumerate(topics) if other == topic])
    rewrite_notes(path, [*texts[:place], *change(texts[place]), *texts[place + 1 :]])


def misshape_a_note(path: Path, random: Random) -> Harm:
    _change_a_note(path, random, lambda text: [json.dumps(_with_a_wrong_part(json.loads(text), random)).encode()])
    return Harm()


def lose_or_repeat_a_note(path: Path, random: Random) -> Harm:
    _change_a_note(path, random, lambda text: [text] * random.choice((0, 2)))
    return Harm()


def nest_a_note(path: Path, random: Random) -> Harm:
    depth = random.choice((100, 900, 100_000))
    _change_a_note(path, random, lambda text: [text.rstrip()[:-1] + b',"x":' + b"[" * depth + b"]" * depth + b"}"])
    return Harm(is_evident=True)


def replace_the_file(path: Path, random: Random) -> Harm:
    path.unlink()
    random.choice((Path.touch, Path.mkdir, os.mkfifo, lambda path: path.symlink_to(path.name)))(path)
    return Harm(is_evident=True)


def remove_the_file(path: Path, _: Random) -> Harm:
    path.unlink()
    return Harm()


def copy_the_file(path: Path, _: Random) -> Harm:
    return Harm(path.with_stem(path.stem + " copy").write_bytes(path.read_bytes()), is_evident=True)


def add_a_terabyte(path: Path, _: Random) -> Harm:
    length = path.stat().st_size
    os.truncate(path, 1 << 40)
    return Harm(length, is_evident=True)


def damage_the_control_files(path: Path, random: Random) -> Harm:
    for name in (fmt.CONTROL_FILE, "recording-at"):
        path.with_name(name).write_bytes(random.randbytes(random.choice((0, 8, 200))))
    return Harm(path.stat().st_size)


WEIGHTS: dict[Callable[[Path, Random], Harm], int] = {
    **dict.fromkeys((misshape_a_note,), 12),
    **dict.fromkeys((flip_bits, absurd_event, mistake_an_event, absurd_stack, absurd_frame), 6),
    **dict.fromkeys((truncate, zero_a_block, scramble_a_block, lose_or_repeat_a_note), 4),
    **dict.fromkeys((absurd_header, absurd_segment, absurd_note_length, absurd_reading, absurd_block), 2),
    **dict.fromkeys((nest_a_note, replace_the_file, remove_the_file, copy_the_file), 1),
    **dict.fromkeys((add_a_terabyte, damage_the_control_files), 1),
}
