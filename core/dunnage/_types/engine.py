"""`TypeEngine`, which resolves each type to its transformer, and `TypeTransformer`, the base class of transformers.

They share a module because they are mutually recursive: a transformer requests those of its parts from the engine.
"""

import enum
import json
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, ClassVar

from dunnage._types.checks import Convert, call_user_code, format_value, make_mismatch_error, make_recursion_error
from dunnage._types.hints import get_base_type, get_type_name, is_alias, is_named, make_type_key
from dunnage._types.literals import LiteralType, LiteralValue, Simple
from dunnage._types.packing import Packer, make_packed_type
from dunnage._types.relocation import UploadRelocation
from dunnage._types.schemas import Definitions, Schema
from dunnage.errors import NoTransformerError, TypeTransformerFailedError
from dunnage.plugins import Plugins, Priority
from dunnage.storage import Storage
lazy from dunnage._types.json_parsing import parse_json

_engines: weakref.WeakSet[TypeEngine] = weakref.WeakSet()


class TypeEngine:
    """Converts values by their declared types, with the transformers that its plugins offer.

    Attributes:
        plugins: The registry that provides its transformers, converters, stores and backends.
        packer: Converts plain data to and from a binary literal.
        registrations: The arguments of each `register` call, by class.
        unsent_type_names: In an engine from another process, the classes whose registrations could not be pickled.
    """

    _default: ClassVar[TypeEngine | None] = None
    _default_lock: ClassVar = threading.RLock()

    def __init__(self, plugins: Plugins | None = None) -> None:
        self.plugins = Plugins() if plugins is None else plugins
        self.packer = Packer(self.plugins)
        self.registrations: dict[type, Registration] = {}
        self.unsent_type_names: frozenset[str] = frozenset()
        self._lock = threading.RLock()
        # Each entry keeps its type alive, because a key may contain the id of an annotation.
        self._ready: dict[Hashable, tuple[TypeTransformer[Any], Any]] = {}
        self._pending: dict[Hashable, tuple[TypeTransformer[Any], Any]] = {}
        _engines.add(self)

    @classmethod
    def default(cls) -> TypeEngine:
        """Return the engine that tasks use by default."""
        with cls._default_lock:
            if TypeEngine._default is None:
                TypeEngine._default = TypeEngine(Plugins.default())
            return TypeEngine._default

    @cached_property
    def storage(self) -> Storage:
        """The client of the stores that its plugins offer."""
        return Storage.default() if self.plugins is Plugins.default() else Storage(self.plugins)

    def register[T](
        self,
        cls: type[T],
        *,
        to_json: Callable[[T], Any],
        from_json: Callable[[Any], T],
        schema: Schema | None = None,
    ) -> None:
        """Convert `cls` with these functions wherever it occurs. This overrides plugins and earlier registrations."""
        with self._lock:
            self.registrations[cls] = Registration(cls, to_json, from_json, schema or {})
            self._ready = {}

    def transformer(self, python_type: Any) -> TypeTransformer[Any]:
        """Return the transformer of `python_type`, which is built on first use."""
        key = make_type_key(python_type)
        if entry := self._ready.get(key):
            return entry[0]
        with self._lock:
            entry = self._ready.get(key) or self._pending.get(key)
            return entry[0] if entry else self._build_transformer(key, python_type)

    def to_literal_type(self, python_type: Any) -> LiteralType:
        """Return the literal type of `python_type`."""
        return self.transformer(python_type).get_literal_type()

    def to_literal(self, value: Any, python_type: Any) -> LiteralValue:
        """Convert `value` to a literal, and upload its local files to the configured store. `value` is not mutated."""
        transformer = self.transformer(python_type)
        try:
            if not transformer.may_contain_files:
                return transformer.to_literal(value)
            with UploadRelocation(self.storage):
                return transformer.to_literal(value)
        except RecursionError:
            raise make_recursion_error() from None

    def to_python_value(self, literal: LiteralValue, python_type: Any) -> Any:
        """Convert `literal` to a value of `python_type`."""
        try:
            return self.transformer(python_type).to_python_value(literal)
        except RecursionError:
            raise make_recursion_error() from None

    def guess_python_type(self, literal_type: LiteralType) -> Any:
        """Return a Python type that reads the literals of `literal_type`, for when the original is unavailable."""
        if guess_type := self.plugins.load_by_type("dunnage_type_guessers", literal_type):
            return guess_type(literal_type, self)
        raise NoTransformerError(
            f"no plugin has a Python type for {format_value(literal_type)}."
            f"{format_install_hint(self.plugins, 'records')}{self.plugins.format_load_errors()}"
        )

    def _find_factory(self, python_type: Any) -> Callable[[Any, TypeEngine], TypeTransformer[Any]]:
        cls, name = get_base_type(python_type), get_type_name(python_type)
        ancestors = cls.__mro__ if isinstance(cls, type) else (cls,)
        registrations = [entry for base in ancestors for entry in self.registrations.values() if entry.cls is base]
        if registrations and registrations[0].cls is cls:
            return registrations[0].make_transformer
        if name in self.unsent_type_names:
            raise TypeTransformerFailedError(
                f"{name} was registered in the process that sent this task, with functions that cannot be pickled. "
                "Declare the class in the task's types, or register module-level functions."
            )
        offer = self.plugins.find_offer("dunnage_transformers", python_type)
        register_call = f"TypeEngine.default().register({name}, to_json=..., from_json=...)"
        if offer is None:
            hint = format_install_hint(self.plugins, "types")
            hint = hint or f" Install a plugin that does, or register it: {register_call}."
            raise NoTransformerError(f"no transformer handles {name}.{hint}{self.plugins.format_load_errors()}")
        if registrations and offer.priority < Priority.BUILT_IN:
            base_name = get_type_name(registrations[0].cls)
            raise TypeTransformerFailedError(
                f"{name} is a subclass of {base_name}, whose registration would read it back as {base_name}. "
                f"Register it too: {register_call}."
            )
        factory: Callable[[Any, TypeEngine], TypeTransformer[Any]] = offer.load()
        return factory

    def _build_transformer(self, key: Hashable, python_type: Any) -> TypeTransformer[Any]:
        """Build a transformer. It stays pending until the outermost type is built, since it may refer to that type."""
        factory = self._find_factory(python_type)
        outer_count = len(self._pending)
        forward = _ForwardTransformer(python_type, self)
        # Only a named type can be recursive. `list[Node]` is built again when it occurs inside Node.
        self._pending[key if is_named(python_type) else forward] = forward, python_type
        try:
            transformer = forward.resolve(factory(python_type, self))
        except BaseException:
            for pending_key in list(self._pending)[outer_count:]:
                del self._pending[pending_key]
            raise
        self._pending.pop(forward, None)
        self._pending[key] = transformer, python_type
        if not outer_count:
            self._ready.update(self._pending)
            self._pending.clear()
        return transformer


def format_install_hint(plugins: Plugins, name: str) -> str:
    """Return a sentence that names the package of the plugin `name`, or "" if that plugin is in the registry."""
    return "" if any(plugin.name == name for plugin in plugins.loaded) else f" Install dunnage-{name}."


class ContainerForm(enum.Enum):
    """How a top-level input or output is represented in the container.

    Attributes:
        TEXT: The result of `to_text`.
        JSON: The result of `to_json`, serialized as JSON.
        BYTES: The value's raw bytes.
        FILE: One file or directory. `to_json` and `to_literal` relocate only that, and `from_text` takes its path.
        FILES: A directory, for a list of the form FILE, or a dict of it with str keys.
    """

    TEXT = enum.auto()
    JSON = enum.auto()
    BYTES = enum.auto()
    FILE = enum.auto()
    FILES = enum.auto()


@dataclass(frozen=True)
class Dialect:
    """Rules for encoding values as plain data. A class with other rules for its fields passes them a subclass.

    Attributes:
        packed: The data is for a binary literal, so it may contain bytes, and must decode to the same value.
    """

    packed: bool = False

    @property
    def prefers_text(self) -> bool:
        """Whether keys and bytes are encoded as text even where the format supports them natively."""
        return False

    def get_item_dialect(self, container: TypeTransformer[Any]) -> Dialect:
        """Return the dialect of the items of a collection, or of the members of a union or a `Literal`."""
        return self

    def adapt_schema(self, transformer: TypeTransformer[Any], schema: Schema) -> Schema:
        """Return the `schema` of a dict or a union in the form that the readers of this dialect expect."""
        return schema


JSON = Dialect()


class TypeTransformer[T](ABC):
    """Converts the values of one type. The engine builds one for each type, so analyse the type in `__init__`.

    Only `to_json` and `from_json` are abstract. Every method validates its argument, and raises
    TypeTransformerFailedError with the path of the invalid field.

    Attributes:
        python_type: The type that it converts.
        engine: Provides the transformers of the types inside this one.
        form: How a value is represented in the container.
        passthrough_classes: Classes whose instances are all valid and encode as themselves, so callers may skip them.
        parts: The transformers that it delegates to. None means that a value may contain anything, including files.
        reads_digits: Whether it parses a JSON number from its source text, and not from a float.
        payload_dialect: The dialect of a value that is a binary literal by itself.
    """

    form = ContainerForm.JSON
    passthrough_classes: frozenset[type] = frozenset()
    parts: Sequence[TypeTransformer[Any]] | None = None
    reads_digits = False
    payload_dialect = Dialect(packed=True)

    def __init__(self, python_type: Any, engine: TypeEngine) -> None:
        self.python_type = python_type
        self.engine = engine

    @property
    def name(self) -> str:
        """The type's name in error messages."""
        return get_type_name(get_base_type(self.python_type))

    @cached_property
    def tag(self) -> str:
        """The tag that identifies this type in a union's literal."""
        return self.name

    @property
    def classes(self) -> Collection[type]:
        """The exact classes of the values that a union dispatches to this member."""
        return (get_base_type(self.python_type),)

    @property
    def variants(self) -> Sequence[TypeTransformer[Any]]:
        """A union's members. For any other type, only this transformer."""
        return (self,)

    def variant_for(self, value: T) -> TypeTransformer[Any]:
        """Return the transformer whose `form` applies to `value`."""
        return self

    @abstractmethod
    def to_json(self, value: T) -> Any:
        """Convert `value` to data that `json.dumps` and `json_schema` accept. Equal values must give equal data."""

    @abstractmethod
    def from_json(self, data: Any) -> T:
        """Convert plain `data` to a value."""

    def json_schema(self) -> Schema:
        """Return the JSON schema of the results of `to_json`. The default accepts anything."""
        return {}

    def to_text(self, value: T) -> str:
        """Format `value`: as unquoted text if the form is TEXT and the schema is a string, else as JSON."""
        data = self.to_json(value)
        return data if self._is_string else json.dumps(data, ensure_ascii=False)

    def from_text(self, text: str) -> T:
        """Parse `text`, which is a tool's output or a command-line argument."""
        return self.from_json(text.strip() if self._is_string else parse_json(text, all_digits=self.needs_all_digits))

    def get_literal_type(self) -> LiteralType:
        """Return the literal type: a string if `to_text` is unquoted, else MessagePack."""
        return LiteralType(Simple.STRING) if self._is_string else make_packed_type(self.json_schema())

    def to_literal(self, value: T) -> LiteralValue:
        """Convert `value` to a Flyte literal."""
        return self.to_json(value) if self._is_string else self.engine.packer.pack(self._encode_payload(value))

    def to_python_value(self, literal: LiteralValue) -> T:
        """Convert a Flyte `literal` to a value."""
        value: T = self._decode_payload(literal if self._is_string else self.engine.packer.unpack(literal))
        return value

    # The transformers of enclosing types call the methods below. The defaults suit a type that ignores the dialect.

    def encoder(self, dialect: Dialect) -> Convert:
        """Return the function that converts a value to data in `dialect`."""
        return self.to_json

    def decoder(self, dialect: Dialect) -> Convert:
        """Return the function that converts data in `dialect` to a value."""
        return self.from_json

    def schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        """Return the schema of the results of `encoder`, as a part of a larger schema."""
        return self.json_schema()

    def make_class_error(self, value: Any) -> TypeTransformerFailedError:
        """Return the error for a `value` of the wrong class. It distinguishes two classes that have the same name."""
        actual = type(value)
        for cls in self.classes:
            if cls is not actual and cls.__name__ == actual.__name__ and cls.__module__ == actual.__module__:
                return TypeTransformerFailedError(
                    f"{cls.__name__} was defined twice, as when a notebook cell is rerun, and this value is an "
                    "instance of the other definition. Recreate the task and the value after the class is defined."
                )
            if cls is not actual and cls.__name__ == actual.__name__:
                return make_mismatch_error(
                    f"{cls.__module__}.{cls.__name__}, not {actual.__module__}.{actual.__name__}", value
                )
        return make_mismatch_error(self.name, value)

    def count_unknown_keys(self, keys: Collection[Any]) -> int | None:
        """Count the `keys` that match no field, or return None if the type has no fields. A union prefers fewer."""
        return None

    def discriminators(self) -> Mapping[str, tuple[str, ...]]:
        """Return each key whose value must be one of a set of strings, with those strings, for union dispatch."""
        return {}

    def are_literals(self, values: Collection[Any]) -> bool:
        """Return whether all `values` are valid and are their own literals. This fast path may always return False."""
        return False

    @property
    def reachable(self) -> Collection[TypeTransformer[Any]]:
        """This transformer and its `parts` at every depth."""
        visited: list[TypeTransformer[Any]] = [self]
        for transformer in visited:
            visited += [part for part in dict.fromkeys(transformer.parts or ()) if part not in visited]
        return visited

    @cached_property
    def may_contain_files(self) -> bool:
        """Whether a value may contain a file, at any depth."""
        return any(part.parts is None or part.form is ContainerForm.FILE for part in self.reachable)

    @cached_property
    def needs_all_digits(self) -> bool:
        """Whether any reachable transformer has `reads_digits` set."""
        return any(part.reads_digits for part in self.reachable)

    @cached_property
    def _is_string(self) -> bool:
        return self.form is ContainerForm.TEXT and self.json_schema().get("type") == "string"

    @cached_property
    def _encode_payload(self) -> Convert:
        return self.encoder(self.payload_dialect)

    @cached_property
    def _decode_payload(self) -> Convert:
        return self.decoder(self.payload_dialect)


class _ForwardTransformer(TypeTransformer[Any]):
    """A forward reference to the transformer of a recursive type, for its parts to use while it is being built."""

    parts: Sequence[TypeTransformer[Any]] = ()
    target: TypeTransformer[Any]

    def resolve(self, target: TypeTransformer[Any]) -> TypeTransformer[Any]:
        """Bind the reference to `target`, and return the transformer that the engine should cache."""
        if self in target.variants:
            raise NoTransformerError(f"{get_type_name(self.python_type)} is defined as itself")
        self.target, self.parts = target, (target,)
        return self if is_alias(self.python_type) and self in target.reachable else target

    @cached_property
    def tag(self) -> str:
        return self.target.tag

    @property
    def classes(self) -> Collection[type]:
        return self.target.classes

    def count_unknown_keys(self, keys: Collection[Any]) -> int | None:
        return self.target.count_unknown_keys(keys)

    def discriminators(self) -> Mapping[str, tuple[str, ...]]:
        return self.target.discriminators()

    def to_json(self, value: Any) -> Any:
        return self.target.to_json(value)

    def from_json(self, data: Any) -> Any:
        return self.target.from_json(data)

    def json_schema(self) -> Schema:
        definitions = Definitions()
        return definitions.attach_to(self.schema(JSON, definitions))

    def encoder(self, dialect: Dialect) -> Convert:
        get_encoder = cache(lambda: self.target.encoder(dialect))
        return lambda value: get_encoder()(value)

    def decoder(self, dialect: Dialect) -> Convert:
        get_decoder = cache(lambda: self.target.decoder(dialect))
        return lambda data: get_decoder()(data)

    def schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        if not is_alias(self.python_type):
            return self.target.schema(dialect, definitions)
        title = get_base_type(self.python_type).__name__
        return definitions.define((self, dialect), title, lambda: self.target.schema(dialect, definitions))

    # A literal type cannot be recursive, so a recursive alias is packed.

    def get_literal_type(self) -> LiteralType:
        return make_packed_type() if is_alias(self.python_type) else self.target.get_literal_type()

    def to_literal(self, value: Any) -> LiteralValue:
        return super().to_literal(value) if is_alias(self.python_type) else self.target.to_literal(value)

    def to_python_value(self, literal: LiteralValue) -> Any:
        return super().to_python_value(literal) if is_alias(self.python_type) else self.target.to_python_value(literal)


@dataclass(frozen=True)
class Registration:
    """The arguments of one `TypeEngine.register` call. Copies in other processes compare equal by `token`."""

    cls: type
    to_json: Convert = field(compare=False)
    from_json: Convert = field(compare=False)
    schema: Schema = field(compare=False)
    token: bytes = field(default_factory=lambda: os.urandom(16))

    def make_transformer(self, python_type: Any, engine: TypeEngine) -> TypeTransformer[Any]:
        return _RegisteredTransformer(python_type, engine, self)


class _RegisteredTransformer(TypeTransformer[Any]):
    """Converts a registered class. If its schema is a string, it is unquoted text in containers and in literals."""

    def __init__(self, python_type: Any, engine: TypeEngine, registration: Registration) -> None:
        super().__init__(python_type, engine)
        self._registration = registration
        self.form = ContainerForm.TEXT if registration.schema.get("type") == "string" else ContainerForm.JSON

    def to_json(self, value: Any) -> Any:
        if isinstance(cls := get_base_type(self.python_type), type) and not isinstance(value, cls):
            raise self.make_class_error(value)
        return self.engine.transformer(Any).to_json(call_user_code(self._registration.to_json, value, self.name))

    def from_json(self, data: Any) -> Any:
        if self.form is ContainerForm.TEXT and not isinstance(data, str):
            raise make_mismatch_error(f"{self.name} as a string", data)
        return call_user_code(self._registration.from_json, data, self.name)

    def json_schema(self) -> Schema:
        return self._registration.schema


def _reset_locks() -> None:
    """Replace the locks in a forked child, where a thread that was building a transformer would never release them."""
    TypeEngine._default_lock = threading.RLock()
    for engine in _engines:
        engine._lock, engine._pending = threading.RLock(), {}


os.register_at_fork(after_in_child=_reset_locks)
