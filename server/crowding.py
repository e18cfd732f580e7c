"""Refusing a body of very many tiny parts, before a parser makes an object of each."""

import re

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError

from ..core.errors import CheckreinError, TooLargeError

MAX_PARTS = 4_000_000  # protobuf messages, or JSON objects and lists; an attribute is two

_UP_TO_A_JSON_PART = rb'(?:[^"{\[]++|"(?:[^"\\]++|\\.)*+")*+[{\[]'
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type


def check_json(body: bytes) -> None:
    brackets = body.count(b"{") + body.count(b"[")  # with those in text, which are no parts
    if brackets > MAX_PARTS and re.match(rb"(?:%b){%d}+" % (_UP_TO_A_JSON_PART, MAX_PARTS + 1), body):
        raise _crowded()


def check_protobuf(body: bytes, message: Descriptor) -> None:
    if len(body) > 2 * MAX_PARTS:  # a part takes at least two bytes
        try:
            _count(body, 0, len(body), message, 0)
        except (IndexError, KeyError, RecursionError, DecodeError) as error:
            raise CheckreinError(
                "The body is not an OTLP protobuf request, or nests too deeply. "
                "Check the content type and the compression."
            ) from error


def _count(body: bytes, at: int, end: int, message: Descriptor, parts: int) -> int:
    fields = message.fields_by_number
    while at < end:
        tag, at = _varint(body, at)
        if tag & 7 == _DELIMITED:
            size, at = _varint(body, at)
            if (field := fields.get(tag >> 3)) and (inner := field.message_type):
                if parts == MAX_PARTS:
                    raise _crowded()
                parts = _count(body, at, min(at + size, end), inner, parts + 1)
            at += size
        elif tag & 7 == _VARINT:
            _, at = _varint(body, at)
        else:
            at += _FIXED_BYTES[tag & 7]
    return parts


def _varint(body: bytes, at: int) -> tuple[int, int]:
    if (number := body[at]) < 0x80:
        return number, at + 1
    number = 0
    for place, byte in enumerate(body[at : at + 10]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number, at + place + 1
    raise DecodeError


def _crowded() -> TooLargeError:
    return TooLargeError(f"The body is past the limit of {MAX_PARTS:,} objects and lists. Send smaller batches.")
