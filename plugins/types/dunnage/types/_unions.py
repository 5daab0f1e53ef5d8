"""The transformer of unions and optionals."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import takewhile
from types import NoneType
from typing import Any, get_args

from dunnage._types.checks import Convert, format_value
from dunnage._types.engine import ContainerForm, Dialect, TypeEngine, TypeTransformer
from dunnage._types.hints import get_type_name
from dunnage._types.relocation import Relocation
from dunnage._types.schemas import Definitions, Schema
from dunnage.errors import DunnageError, TypeTransformerFailedError
from dunnage.storage._reference import Reference
from dunnage.types._context import is_reading_output
from dunnage.types._dialect_transformer import DialectTransformer
from dunnage.types._memo import add_memo_scope, memoize
from dunnage.types.literals import LiteralType, LiteralValue, UnionType, Variant

Member = TypeTransformer[Any]
_MAX_CACHED_KEY_COUNT = 100


class UnionTransformer(DialectTransformer[Any]):
    """Encodes a value with the member of its exact class, else the first that accepts it. Decodes by trying each."""

    def __init__(self, python_type: Any, engine: TypeEngine) -> None:
        super().__init__(python_type, engine)
        members = [variant for hint in get_args(python_type) for variant in engine.transformer(hint).variants]
        self._members = self.parts = tuple(dict.fromkeys(members))
        self._non_none_members = [member for member in self._members if member.python_type is not NoneType]
        self._is_optional = len(self._members) == 2 and len(self._non_none_members) == 1
        # A str may also be the data of a date or a path, so it passes through only if every member is a primitive.
        self.passthrough_classes = frozenset().union(*(member.passthrough_classes for member in members))
        if not self._is_optional and not all(member.passthrough_classes for member in members):
            self.passthrough_classes &= {NoneType}
        if all(member.form is ContainerForm.TEXT for member in members):
            self.form = ContainerForm.TEXT
        self._select_member_memoized = memoize(self._select_member)
        # The order in which members are tried depends only on the shape of the data, and a long list has few shapes.
        self._rank_by_class_cached: Callable[[type], Sequence[Member]] = lru_cache(self._rank_by_class)
        self._rank_by_keys_cached = lru_cache(self._rank_by_keys)

    @property
    def name(self) -> str:
        return " | ".join(get_type_name(member.python_type) for member in self._members)

    @property
    def variants(self) -> Sequence[Member]:
        return self._members

    @property
    def classes(self) -> Collection[type]:
        return self._members_by_class.keys()

    def variant_for(self, value: Any) -> Member:
        return self._get_member(value).variant_for(value)

    def build_encoder(self, dialect: Dialect) -> Convert:
        dialect = dialect.get_item_dialect(self)
        encoders = {member: member.encoder(dialect) for member in self._members}
        if self._is_optional:
            return _allow_none(encoders[self._non_none_members[0]])
        decoders = {member: member.decoder(dialect) for member in self._members}
        key, member_by_tag = self.discriminator or ("", {})
        entries = {
            member: (member, encoders[member], tuple(tag for tag in member_by_tag if member_by_tag[tag] is member))
            for member in self._members
        }
        entry_by_class = {
            cls: entries[members[0]] for cls, members in self._members_by_class.items() if len(members) == 1
        }
        is_packed = dialect.packed

        def check_round_trip(value: Any, member: Member, data: Any) -> None:
            if (order := self._rank_members(data))[0] is not member:
                candidates = takewhile(lambda candidate: candidate is not member, order)
                _reject_ambiguous_value(value, candidates, lambda candidate: decoders[candidate](data))

        def encode(value: Any) -> Any:
            member, encode_member, tags = entry_by_class.get(type(value)) or entries[self._get_member(value)]
            data = encode_member(value)
            if is_packed and not (type(data) is dict and data.get(key) in tags):
                check_round_trip(value, member, data)
            return data

        return add_memo_scope(encode) if self._is_recursive else encode

    def build_decoder(self, dialect: Dialect) -> Convert:
        decoders = {member: member.decoder(dialect.get_item_dialect(self)) for member in self._members}
        if self._is_optional:
            return _allow_none(decoders[self._non_none_members[0]])
        key, member_by_tag = self.discriminator or ("", {})
        decoder_by_tag = {tag: decoders[member] for tag, member in member_by_tag.items()}

        def try_members(data: Any) -> Any:
            return self._try_members(self._rank_members(data), decoders, data)

        decode_by_trial = memoize(try_members) if self._is_recursive else try_members

        def decode(data: Any) -> Any:
            try:
                decode_member = decoder_by_tag[data[key]] if type(data) is dict else decode_by_trial
            except KeyError, TypeError:  # The tag is missing, unknown or unhashable.
                decode_member = decode_by_trial
            return decode_member(data)

        return decode if member_by_tag else decode_by_trial

    def schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        options = [member.schema(dialect.get_item_dialect(self), definitions) for member in self._members]
        return dialect.adapt_schema(self, {"anyOf": options})

    def to_text(self, value: Any) -> str:
        return self._get_member(value).to_text(value)

    def from_text(self, text: str) -> Any:
        members = sorted(self._members, key=lambda member: member.python_type is NoneType)
        return self._try_members(members, {member: member.from_text for member in members}, text)

    def get_literal_type(self) -> LiteralType:
        return LiteralType(UnionType(tuple(self._literal_types.values())))

    def to_literal(self, value: Any) -> Variant:
        if writer := self._writer_by_class.get(type(value)):
            return Variant(writer[0](value), writer[1])
        member = self._get_member(value)
        literal, literal_type = member.to_literal(value), self._literal_types[member]
        preceding = self._members[: self._members.index(member)]
        candidates = [candidate for candidate in preceding if self._literal_types[candidate] == literal_type]
        _reject_ambiguous_value(value, candidates, lambda candidate: candidate.to_python_value(literal))
        return Variant(literal, literal_type)

    def to_python_value(self, literal: LiteralValue) -> Any:
        if type(literal) is Variant and (read := self._reader_by_tag.get(literal.type.tag)):
            return read(literal.value)
        readers: dict[Member, Convert] = {member: member.to_python_value for member in self._members}
        if type(literal) is not Variant:
            return self._try_members(self._rank_members(literal), readers, literal)
        members = sorted(self._members, key=lambda member: _measure_distance(self._literal_types[member], literal.type))
        return self._try_members(members, readers, literal.value)

    @cached_property
    def _literal_types(self) -> dict[Member, LiteralType]:
        return {member: replace(member.get_literal_type(), tag=member.tag) for member in self._members}

    @cached_property
    def _members_by_class(self) -> dict[type, list[Member]]:
        classes = {cls for member in self._members for cls in member.classes}
        return {cls: [member for member in self._members if cls in member.classes] for cls in classes}

    @cached_property
    def _writer_by_class(self) -> dict[type, tuple[Convert, LiteralType]]:
        """The `to_literal` and the literal type for each class that selects one member with a unique literal type."""
        types = list(self._literal_types.values())
        return {
            cls: (member.to_literal, self._literal_types[member])
            for cls, (member, *others) in self._members_by_class.items()
            if not others and types.count(self._literal_types[member]) == 1
        }

    @cached_property
    def _reader_by_tag(self) -> dict[str, Convert]:
        """The `to_python_value` for each tag that only one member has."""
        tags = [member.tag for member in self._members]
        return {member.tag: member.to_python_value for member in self._members if tags.count(member.tag) == 1}

    @cached_property
    def discriminator(self) -> tuple[str, dict[str, Member]] | None:
        """A key whose value identifies the member, with the member for each of its values."""
        discriminators = {member: member.discriminators() for member in self._non_none_members}
        for name in discriminators[self._non_none_members[0]] if len(discriminators) > 1 else ():
            choices = [(choice, member) for member, fields in discriminators.items() for choice in fields.get(name, ())]
            if all(name in fields for fields in discriminators.values()) and len(dict(choices)) == len(choices):
                return name, dict(choices)
        return None

    @cached_property
    def _is_recursive(self) -> bool:
        return any(self in member.reachable for member in self._members)

    def _get_member(self, value: Any) -> Member:
        members = self._members_by_class.get(type(value)) or self._non_none_members
        member: Member = members[0] if len(members) == 1 else self._select_member_memoized(value)
        return member

    def _select_member(self, value: Any) -> Member:
        """Select the member for a `value` whose class matches no member or several."""
        members, accepted = self._members_by_class.get(type(value)) or self._non_none_members, {}
        errors = []
        with Relocation():
            for member in members:
                try:
                    accepted[member] = member.to_json(value)
                except TypeTransformerFailedError as error:
                    errors.append(error)
        if not accepted:
            raise self._select_error(errors, value)
        # [1] is a valid list[float] too, but list[int] encodes it unchanged.
        unchanged = (member for member, data in accepted.items() if len(accepted) > 1 and repr(data) == repr(value))
        return next(unchanged, next(iter(accepted)))

    def _rank_members(self, data: Any) -> Sequence[Member]:
        """Return the members that may decode `data`, most likely first."""
        if type(data) is not dict:
            return self._rank_by_class_cached(type(data))
        if self.discriminator:
            key, member_by_tag = self.discriminator
            if type(tag := data.get(key)) is str and tag in member_by_tag:
                return (member_by_tag[tag],)
        rank = self._rank_by_keys_cached if len(data) <= _MAX_CACHED_KEY_COUNT else self._rank_by_keys
        return rank(tuple(data), is_reading_output())

    def _rank_by_class(self, cls: type) -> Sequence[Member]:
        return (
            self._members
            if cls is str
            else sorted(self._members, key=lambda member: cls not in member.passthrough_classes)
        )

    def _rank_by_keys(self, keys: tuple[Any, ...], is_output: bool) -> Sequence[Member]:
        counts = {member: member.count_unknown_keys(keys) for member in self._members}
        if is_output:
            # Outputs ignore unknown keys, so a class that matches fewer keys would accept another's invalid data.
            min_count = min((count for count in counts.values() if count is not None), default=0)
            counts = {member: count for member, count in counts.items() if count in (None, min_count)}
        return sorted(counts, key=lambda member: counts[member] or 0)

    def _try_members(self, members: Iterable[Member], converters: Mapping[Member, Convert], value: Any) -> Any:
        """Return the result of the first of `members` whose converter accepts `value`."""
        errors = []
        for member in members:
            try:
                return converters[member](value)
            except TypeTransformerFailedError as error:
                errors.append(error)
        raise self._select_error(errors, value)

    def _select_error(self, errors: list[TypeTransformerFailedError], value: Any) -> TypeTransformerFailedError:
        """Select the error with the deepest path, since its member is most likely the intended one."""
        deepest = max(errors, key=lambda error: error.path.count(".") + error.path.count("["))
        return deepest if deepest.path or self._is_optional else self.make_class_error(value)


def _allow_none(convert: Convert) -> Convert:
    return lambda value: None if value is None else convert(value)


def _reject_ambiguous_value(value: Any, candidates: Iterable[Member], read: Callable[[Member], Any]) -> None:
    """Reject `value` if one of `candidates`, which the decoder tries first, would decode it to a different value."""
    for candidate in candidates:
        try:
            with _NoReadRelocation():
                decoded = read(candidate)
        except TypeTransformerFailedError:
            continue
        except _ReadAttemptError:
            raise _make_ambiguity_error(value, get_type_name(candidate.python_type)) from None
        if type(decoded) is not type(value) or decoded != value:
            raise _make_ambiguity_error(value, format_value(decoded))
        return


def _make_ambiguity_error(value: Any, decoded: str) -> TypeTransformerFailedError:
    return TypeTransformerFailedError(
        f"{format_value(value)} would be read back as {decoded}: two members of the union have the same encoding"
    )


class _ReadAttemptError(DunnageError):
    """A preceding member accepted the data as a file reference, and tried to read the file."""


class _NoReadRelocation(Relocation):
    """Prevents reads, because the files of a value that is being encoded may not have been uploaded yet."""

    def get_readable_location(self, reference: Reference) -> str:
        raise _ReadAttemptError


def _measure_distance(expected: LiteralType, actual: LiteralType) -> tuple[bool, ...]:
    titles = [(literal_type.metadata or {}).get("title") for literal_type in (expected, actual)]
    return expected.tag != actual.tag, expected.kind != actual.kind, titles[0] != titles[1], expected != actual
