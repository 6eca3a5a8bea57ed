"""From a row's JSON back to Postgres's text, which the driver's own loaders then parse."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

from msgspec import Raw, defstruct
from msgspec.json import Decoder, encode
from msgspec.structs import astuple

from ._loaders import Load
from ._manifest import ArrayForm, Form, Shape

Row: TypeAlias = dict[str, Any]
Decode: TypeAlias = Callable[[bytes], Row]
LoadField: TypeAlias = Callable[[Raw], Any]
ToText: TypeAlias = Callable[[bytes], bytes]

split_row: Callable[[bytes], dict[str, Raw]] = Decoder(dict[str, Raw]).decode
"""Each column's JSON exactly as the row has it, so that no digit is lost."""
_split_array = Decoder(list[Raw]).decode
_string = Decoder(str).decode
# msgspec takes no field whose name needs an escape in JSON.
_NO_FIELD_NAME = re.compile(r'["\\\x00-\x1f]')
_BOOLS = {b"true": b"t", b"false": b"f"}
_NOT_FINITE = {b'"NaN"': b"NaN", b'"Infinity"': b"Infinity", b'"-Infinity"': b"-Infinity"}


class Inexact(ValueError):
    """The driver's value cannot be told for certain from this JSON."""


def with_key(row: bytes, shape: Shape, key: tuple[str, ...]) -> bytes:
    """Puts back the key's columns, which a hashed table's rows lack. Rows are decoded by name, so they can go first."""
    forms = {column.name: column.form for column in shape.columns if column.cached}
    fields = []
    for name, text in zip(shape.primary_key, key, strict=True):
        if form := forms.get(name):
            is_string = form in ("text", "timestamp", "timestamp_tz") or (form == "number" and not text[-1:].isdigit())
            fields.append(encode(name) + b":" + (encode(text) if is_string else text.encode()))
    return b"{" + b",".join(filter(None, [*fields, row[1:-1]])) + row[-1:]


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


def row_decoder(plain: Mapping[str, type], loaders: Mapping[str, LoadField]) -> Decode:
    """Reads the columns of `loaders`. Those in `plain` are left to the JSON parser, which is far quicker."""
    if any(_NO_FIELD_NAME.search(name) for name in loaders):
        return partial(_decode_slowly, loaders)
    names = {f"column{number}": name for number, name in enumerate(loaders)}
    fields: list[Any] = [(field, plain[name] | None if name in plain else Raw) for field, name in names.items()]
    parse = Decoder(defstruct("Columns", fields, rename=names)).decode
    others = [(name, load) for name, load in loaders.items() if name not in plain]

    def decode(json: bytes) -> Row:
        row = dict(zip(loaders, astuple(parse(json))))  # noqa: B905 (checking the lengths is slow)
        for name, load in others:
            row[name] = load(row[name])
        return row

    return decode


def _decode_slowly(loaders: Mapping[str, LoadField], json: bytes) -> Row:
    fields = split_row(json)
    return {name: load(fields[name]) for name, load in loaders.items()}
