"""Decodes and encodes UBJSON, XGBoost's binary model format, as dicts and NumPy arrays.

Editing a model through its JSON text would take longer than training it.
"""

import struct
from typing import Any

import numpy as np

_TYPE_CODES = {
    "d": "f4",
    "D": "f8",
    "i": "i1",
    "U": "u1",
    "I": "i2",
    "u": "u2",
    "l": "i4",
    "m": "u4",
    "L": "i8",
    "M": "u8",
}
_DTYPES = {ord(marker): np.dtype(f">{code}") for marker, code in _TYPE_CODES.items()}
_MARKERS = {code: marker.encode() for marker, code in _TYPE_CODES.items()}
_CONSTANTS = {ord("T"): True, ord("F"): False, ord("Z"): None}
_LENGTH = struct.Struct(">cq")  # XGBoost writes every length as a marker and 64 bits.
_OBJECT, _OBJECT_END, _ARRAY, _TYPED, _STRING = b"{}[$S"


def decode_ubjson(buffer: bytearray) -> dict[str, Any]:
    """Decode a model. Its arrays are big-endian views of `buffer`, so they can be edited in place."""
    unpack_length = _LENGTH.unpack_from

    def read_value(offset: int) -> tuple[Any, int]:
        marker = buffer[offset]
        offset += 1
        if marker == _ARRAY and buffer[offset] == _TYPED:
            count = unpack_length(buffer, offset + 3)[1]
            array = np.frombuffer(buffer, _DTYPES[buffer[offset + 1]], count, offset + 12)
            return array, offset + 12 + array.nbytes
        if marker == _STRING:
            end = offset + 9 + unpack_length(buffer, offset)[1]
            return buffer[offset + 9 : end].decode(), end
        if marker == _OBJECT:
            fields = {}
            while buffer[offset] != _OBJECT_END:
                end = offset + 9 + unpack_length(buffer, offset)[1]
                name = buffer[offset + 9 : end].decode()
                fields[name], offset = read_value(end)
            return fields, offset + 1
        if marker == _ARRAY:
            items = [None] * unpack_length(buffer, offset + 1)[1]
            offset += 10
            for index in range(len(items)):
                items[index], offset = read_value(offset)
            return items, offset
        if marker in _CONSTANTS:
            return _CONSTANTS[marker], offset
        return np.frombuffer(buffer, _DTYPES[marker], 1, offset).item(), offset + _DTYPES[marker].itemsize

    return read_value(0)[0]


def encode_ubjson(document: dict[str, Any]) -> bytearray:
    parts: list[bytes] = []
    encoded_keys: dict[str, bytes] = {}
    append = parts.append
    pack_length = _LENGTH.pack

    def encode_string(value: str) -> bytes:
        return pack_length(b"L", len(raw := value.encode())) + raw

    def write_value(value: Any) -> None:
        if isinstance(value, np.ndarray):
            append(b"[$" + _MARKERS[value.dtype.str[1:]] + b"#" + pack_length(b"L", value.size))
            append(value.astype(value.dtype.newbyteorder(">"), copy=False).tobytes())
        elif isinstance(value, str):
            append(b"S" + encode_string(value))
        elif isinstance(value, dict):
            append(b"{")
            for name, item in value.items():
                append(encoded_keys.get(name) or encoded_keys.setdefault(name, encode_string(name)))
                write_value(item)
            append(b"}")
        elif isinstance(value, list):
            append(b"[#" + pack_length(b"L", len(value)))
            for item in value:
                write_value(item)
        elif isinstance(value, float):
            append(struct.pack(">cf", b"d", value))
        elif value is None:
            append(b"Z")
        elif isinstance(value, bool):
            append(b"T" if value else b"F")
        else:
            append(pack_length(b"L", value))

    write_value(document)
    return bytearray().join(parts)
