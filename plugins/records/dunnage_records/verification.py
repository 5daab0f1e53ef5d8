"""Reject an instance whose `__post_init__` or validators would change it when it is rebuilt from its data."""

import copy
import os
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property
from typing import Any
lazy import hashlib

from dunnage.errors import DunnageError, TypeTransformerFailedError
from dunnage.storage import Reference, peek_location
from dunnage.types import Convert, Dialect, Relocation, format_value, is_restoring, set_restoring
from dunnage_records.fields import Field
lazy from dunnage.storage import make_scratch_path, remove_path

_is_verified_by_parent = ContextVar("is_verified_by_parent", default=False)


class RebuildVerifier:
    """Rejects an instance if decoding its data changes one of `fields`. `record` is its `RecordTransformer`."""

    def __init__(self, record: Any, dialect: Dialect, fields: Sequence[Field]) -> None:
        self._record, self._dialect, self._fields = record, dialect, fields

    def wrap_encoder(self, encode: Convert) -> Convert:
        """Return an encoder that also verifies each instance."""

        def encode_and_verify(value: Any) -> Any:
            value = self._record.coerce_to_instance(value) if type(value) is dict else value
            with _is_verified_by_parent.set(_is_verified_by_parent.get() or not self._record.may_contain_files):
                data = encode(value)
            # Otherwise `data` has relocated files, or additions that only a restoring reader understands.
            self.verify_instance(value, None if self._record.may_contain_files or is_restoring() else data)
            return data

        return encode_and_verify

    def verify_instance(self, value: Any, data: Any = None) -> None:
        """Raise TypeTransformerFailedError if `data`, by default the encoding of `value`, decodes to other fields."""
        if _is_verified_by_parent.get() or not isinstance(value, self._record.cls):
            return
        encode, decode = self._converters
        with _ComparableLocations(), set_restoring(False), _is_verified_by_parent.set(True):
            data = encode(value) if data is None else data
            try:
                rebuilt = decode(copy.deepcopy(data))
            except DunnageError:  # It recurs when the data is read.
                return
            if not _are_equal(encode(rebuilt), data):
                for field in self._fields:
                    self._verify_field(field, getattr(value, field.name), getattr(rebuilt, field.name))

    @cached_property
    def _converters(self) -> tuple[Convert, Convert]:
        """The record's encoder and decoder. Each may contain this verifier, so they are created on first use."""
        return self._record.encoder(self._dialect), self._record.decoder(self._dialect)

    def _verify_field(self, field: Field, expected: Any, actual: Any) -> None:
        dialect = self._record.get_field_dialect(self._dialect)
        if field.is_encoded_by_transformer:
            encode = field.build_encoder(dialect)
            expected, actual = encode(expected), encode(actual)
            if field.transformer.may_contain_files and not _are_equal(actual, expected):
                expected = encode(field.build_decoder(dialect)(expected))  # Equal tables can have different bytes.
        if not _are_equal(actual, expected):
            change = f"{format_value(expected)} would be read back as {format_value(actual)}"
            raise TypeTransformerFailedError(
                f"{'it would be read back changed' if field.transformer.may_contain_files else change}, because its "
                f"fields change each time that {self._record.name} is built. "
                "Make `__post_init__` and validators idempotent.",
                self._record.format_field_path(field),
            )


class _ComparableLocations(Relocation):
    """Moves no file, and names the file of an in-memory value, such as a table, by its digest."""

    _scratch_path: str | None = None

    def scratch_path(self) -> str:
        if self._scratch_path is None:
            os.mkdir(directory := make_scratch_path())
            self._scratch_path = f"{directory}/data"
        return self._scratch_path

    def move(self, reference: Reference) -> str:
        if (location := peek_location(reference)) != self._scratch_path:
            return location
        with open(location, "rb") as stream:
            destination = f"{location}-{hashlib.file_digest(stream, 'sha256').hexdigest()}"
        os.replace(location, destination)
        return destination

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        if self._scratch_path:
            remove_path(os.path.dirname(self._scratch_path))


def _are_equal(first: Any, second: Any) -> bool:
    with suppress(ValueError):  # An array has no truth value.
        if first == second:
            return True
    return repr(first) == repr(second)  # NaN is not equal to itself.
