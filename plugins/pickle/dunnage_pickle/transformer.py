"""Flyte's fallback for untyped values: a pickle, inline in the literal or in a blob if it is large."""

import io
import pickle
from pathlib import Path
from typing import Any, Union

import cloudpickle

import dunnage
from dunnage import File, TypeEngine
from dunnage.errors import DunnageError, TypeTransformerFailedError
from dunnage.storage import Reference, get_configured_store
from dunnage.types import AnyTransformer, UploadRelocation, get_relocation, make_mismatch_error, relocate
from dunnage.types.literals import Binary, Blob, BlobType, LiteralType, LiteralValue, Simple, UnionType, Variant
from dunnage_pickle import TAG

_BLOB_TYPE = BlobType(format="PythonPickle")
_MAX_INLINE_BYTES = 10_240


class PickleTransformer(AnyTransformer):
    """Pickles values in literals only. A container's inputs and outputs remain JSON."""

    @property
    def name(self) -> str:
        return TAG

    def get_literal_type(self) -> LiteralType:
        variants = LiteralType(_BLOB_TYPE, tag=TAG), LiteralType(Simple.BINARY, tag=TAG)
        return LiteralType(UnionType(variants), metadata={"python_class_name": str(self.python_type)})

    def to_literal(self, value: Any) -> LiteralValue:
        buffer = io.BytesIO()
        try:
            _RelocatingPickler(buffer).dump(value)
        except DunnageError:
            raise
        except Exception as error:
            raise TypeTransformerFailedError(f"cannot pickle this {type(value).__name__}: {error}") from error
        # Unless it is uploaded to a store, a blob has a local path that the reader cannot access.
        if buffer.tell() <= _MAX_INLINE_BYTES or not (
            get_configured_store() and isinstance(get_relocation(), UploadRelocation)
        ):
            return Binary(buffer.getvalue())
        path = get_relocation().scratch_path()
        Path(path).write_bytes(buffer.getbuffer())
        return Blob(relocate(File(path)).path, _BLOB_TYPE)

    def to_python_value(self, literal: LiteralValue) -> Any:
        if isinstance(literal, Variant) and literal.type.tag == TAG:
            literal = literal.value
        if isinstance(literal, Binary) and not literal.tag:
            return _load_pickle(io.BytesIO(literal.value))
        if isinstance(literal, Blob) and literal.type == _BLOB_TYPE:
            with File(literal.uri).bind(self.engine.storage).open_sync() as stream:
                return _load_pickle(stream)
        raise make_mismatch_error("a pickle", literal)


def guess_union_type(literal_type: LiteralType, engine: TypeEngine) -> Any:
    """Guess the type of a union: `Any` for its pickled variants, and the guessed type for each of the others."""
    assert isinstance(literal_type.kind, UnionType)
    variants = literal_type.kind.variants
    return Union[*(Any if variant.tag == TAG else engine.guess_python_type(variant) for variant in variants)]


class _RelocatingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Relocates the files inside a pickled value, so that they are uploaded."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Reference):
            return relocate(value).__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    """Also reads pickles from earlier releases, in which Dunnage's classes had other module paths."""

    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except ImportError, AttributeError:
            if module.startswith("dunnage.") and hasattr(dunnage, name):
                return getattr(dunnage, name)
            raise


def _load_pickle(stream: Any) -> Any:
    try:
        return _Unpickler(stream).load()
    except Exception as error:
        raise TypeTransformerFailedError(f"cannot unpickle the value: {type(error).__name__}: {error}") from error
