"""Codecs by spec: `name[:key=value,...]`."""

from dataclasses import fields
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from fl_app.codecs.base import Codec
from fl_app.codecs.lossless import Pcodec
from fl_app.codecs.uncompressed import Uncompressed
from fl_app.errors import InputError, choose

CODECS: dict[str, type[Codec]] = {codec.name: codec for codec in (Uncompressed, Pcodec)}


def get_codec(spec: str | Codec) -> Codec:
    if isinstance(spec, Codec):
        return spec
    if not isinstance(spec, str):
        raise InputError(f"a codec is a spec such as 'pcodec' or a Codec object, not {spec!r}")
    return _parse(spec)


@lru_cache(maxsize=64)
def _parse(spec: str) -> Codec:
    name, _, listed = (part.strip() for part in spec.lower().partition(":"))
    codec = choose("codec", name, CODECS)
    types: dict[str, Any] = {field.name: field.type for field in fields(codec)}
    options = {}
    for option in listed.split(",") if listed else ():
        key, _, text = (part.strip() for part in option.partition("="))
        if key in options:
            raise InputError(f"codec {spec!r} sets {key} twice")
        kind = choose(f"{name} option", key, types)
        try:
            options[key] = TypeAdapter(kind).validate_python(text)
        except ValidationError as error:
            valid = "valid: true, false" if kind is bool else error.errors()[0]["msg"]
            raise InputError(f"bad value {text!r} for {name} option {key}; {valid}") from None
    return codec(**options)
