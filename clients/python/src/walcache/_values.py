"""From a row's JSON back to Postgres's text, which the driver's own loaders then parse."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from msgspec import Raw
from msgspec.json import Decoder

from ._manifest import ArrayForm, Form
from ._session import Load

Fields: TypeAlias = dict[str, Raw]
LoadField: TypeAlias = Callable[[Raw], Any]
ToText: TypeAlias = Callable[[bytes], bytes]

split_row: Callable[[bytes], Fields] = Decoder(Fields).decode
"""Each column's JSON exactly as the row has it, so that no digit is lost."""
_split_array = Decoder(list[Raw]).decode
_string = Decoder(str).decode
_BOOLS = {b"true": b"t", b"false": b"f"}
_NOT_FINITE = {b'"NaN"': b"NaN", b'"Infinity"': b"Infinity", b'"-Infinity"': b"-Infinity"}


class Inexact(ValueError):
    """The driver's value cannot be told for certain from this JSON."""


def _text(json: bytes) -> bytes:
    return json[1:-1] if json[0] == 0x22 and 0x5C not in json else _string(json).encode()


def _number(json: bytes) -> bytes:
    return json if json[-1] in b"0123456789" else _NOT_FINITE[json]


def _timestamp(json: bytes) -> bytes:
    return _text(json).replace(b"T", b" ", 1).replace(b"+00:00", b"+00")


def _inexact(json: bytes) -> bytes:
    raise Inexact


def _array(element: ToText, delimiter: bytes, json: bytes) -> bytes:
    texts = []
    for item in map(bytes, _split_array(json)):
        if item != b"null" and not item.startswith(b"["):
            texts.append(b'"' + element(item).replace(b"\\", b"\\\\").replace(b'"', b'\\"') + b'"')
        elif element is bytes:
            # In an array of JSON, this may be an element, or else a null or a dimension of the array.
            raise Inexact
        else:
            texts.append(b"NULL" if item == b"null" else _array(element, delimiter, item))
    return b"{" + delimiter.join(texts) + b"}"


_SCALARS: dict[str, ToText] = {
    "text": _text,
    "number": _number,
    "bool": _BOOLS.__getitem__,
    "timestamp": _timestamp,
    "timestamp_tz": _timestamp,
    "json": bytes,
}


def _to_text(form: Form, parses_arrays: bool) -> ToText:
    if not isinstance(form, ArrayForm):
        return _SCALARS.get(form, _inexact)
    # JSON lacks an array's lower bounds. psycopg drops them too, unless it gives the array as text.
    if form.array is None or not parses_arrays:
        return _inexact
    return partial(_array, _to_text(form.array.element, False), bytes([form.array.delimiter]))


def field_loader(form: Form, load: Load, *, loads_alike: bool, parses_arrays: bool, not_null: bool) -> LoadField:
    """Gives the driver's value for a column's JSON, or raises."""
    to_text = _to_text(form, parses_arrays) if loads_alike else _inexact

    def load_field(raw: Raw) -> Any:
        json = bytes(raw)
        return None if json == b"null" else load(to_text(json))

    def load_json(raw: Raw) -> Any:
        json = bytes(raw)
        value = load(to_text(json))
        if json == b"null" and value is not None and not not_null:
            raise Inexact
        return value

    return load_json if form == "json" else load_field
