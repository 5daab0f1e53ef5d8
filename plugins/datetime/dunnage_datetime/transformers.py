"""The transformers of `datetime`, `date`, `time` and `timedelta`."""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone
from fractions import Fraction
from functools import lru_cache
from typing import Any
lazy from zoneinfo import ZoneInfo

from dunnage.errors import TypeTransformerFailedError
from dunnage.types import Convert, Definitions, Dialect, Schema, TextTransformer, is_restoring, make_mismatch_error
from dunnage.types.literals import LiteralType, LiteralValue, Simple
from dunnage_records import FlyteDialect, make_inline_converter

# A lookup in these tables is faster than formatting the numbers.
_MONTH_DAY_TEXT = [[f"-{month:02}-{day:02}" for day in range(32)] for month in range(13)]
_HOUR_TEXT = [f"T{hour:02}" for hour in range(24)]
_BASE_60_TEXT = [f":{number:02}" for number in range(60)]

_ZONE_SUFFIX = re.compile(r"\[([\w/+-]+)\]\Z")

_NUMBER = r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_MICROSECONDS_PER_UNIT: dict[str, int | Fraction] = {
    "y": 365 * 86_400_000_000,
    "w": 7 * 86_400_000_000,
    "d": 86_400_000_000,
    "h": 3_600_000_000,
    "m": 60_000_000,
    "s": 1_000_000,
    "ms": 1000,
    "us": 1,
    "\N{MICRO SIGN}s": 1,
    "\N{GREEK SMALL LETTER MU}s": 1,
    "ns": Fraction(1, 1000),
}
_CLOCK_DURATION = re.compile(
    r"(?:([+-]?\d+) days?,? *)?([+-])?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)|([+-]?\d+) days?", re.ASCII
)
_GO_DURATION_TERM = re.compile(rf"{_NUMBER}(ms|[un\N{{MICRO SIGN}}\N{{GREEK SMALL LETTER MU}}]s|[hms])", re.ASCII)
# Months are excluded because their length varies. Years are accepted because Pydantic writes 365 days as 1Y.
_ISO_DURATION = re.compile(
    "P(?=.)(?:#Y)?(?:#W)?(?:#D)?(?:T(?=.)(?:#H)?(?:#M)?(?:#S)?)?".replace("#", _NUMBER), re.ASCII
)
# The subset of ISO 8601 that needs no `Fraction` arithmetic, which is parsed several times as fast.
_SIMPLE_ISO_DURATION = re.compile(r"P(?:(\d+)D)?T(?=.)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)(?:\.(\d{1,6}))?S)?", re.ASCII)


class _IsoTransformer[T: (datetime, date, time)](TextTransformer[T]):
    def parse(self, text: str) -> T:
        value: T = self.python_type.fromisoformat(text.upper())
        return value

    def to_text(self, value: T) -> str:
        return self.check(value).isoformat()

    def build_encoder(self, dialect: Dialect) -> Convert:
        cls, uses_z_suffix = self.python_type, FlyteDialect.from_dialect(dialect).in_model

        def encode(value: Any) -> str:
            text: str = value.isoformat() if type(value) is cls is not time else self.to_text(value)
            return text[:-6] + "Z" if uses_z_suffix and text.endswith("+00:00") else text

        return encode

    def build_decoder(self, dialect: Dialect) -> Convert:
        template = """
            try:
                {value} = {parse}({value})
            except (TypeError, ValueError):
                {value} = {read}({value})
        """
        return make_inline_converter(template, parse=self.python_type.fromisoformat, read=self.read)


class TimeTransformer(_IsoTransformer[time]):
    schema_format = "time"

    def check(self, value: Any) -> time:
        if super().check(value).tzinfo and value.utcoffset() is None:  # ISO 8601 would omit its zone.
            raise make_mismatch_error("a time that has a fixed UTC offset or no zone", value)
        checked: time = value
        return checked


class DatetimeTransformer(_IsoTransformer[datetime]):
    schema_format = "date-time"

    def parse(self, text: str) -> datetime:
        """Also accept the name of a zone in brackets, as in RFC 9557."""
        if not (match := _ZONE_SUFFIX.search(text)):
            return super().parse(text)
        value = super().parse(text[: match.start()])
        try:
            local_value = value.replace(tzinfo=ZoneInfo(match[1]))
        except (KeyError, OSError) as error:
            raise ValueError("unknown zone") from error
        is_local = value.utcoffset() in (None, local_value.utcoffset())
        return local_value if is_local else value.astimezone(local_value.tzinfo)

    def build_encoder(self, dialect: Dialect) -> Convert:
        """Return an encoder that is equivalent to `isoformat` and three times as fast."""
        encode_with_isoformat = super().build_encoder(dialect)
        utc_suffix = "Z" if FlyteDialect.from_dialect(dialect).in_model else "+00:00"

        def encode(value: Any) -> Any:
            if (zone := getattr(value, "tzinfo", None)) is not UTC and zone and is_restoring():
                return encode_with_isoformat(value) + _format_zone_suffix(value)
            if type(value) is not datetime or (year := value.year) < 1000:
                return encode_with_isoformat(value)
            fraction = "." + str(value.microsecond).zfill(6) if value.microsecond else ""
            offset = utc_suffix if zone is UTC else _format_utc_offset(value.utcoffset(), utc_suffix)
            return (
                f"{year}{_MONTH_DAY_TEXT[value.month][value.day]}"
                f"{_HOUR_TEXT[value.hour]}{_BASE_60_TEXT[value.minute]}{_BASE_60_TEXT[value.second]}{fraction}{offset}"
            )

        return encode

    def get_literal_type(self) -> LiteralType:
        return LiteralType(Simple.DATETIME)

    def to_literal(self, value: datetime) -> datetime:
        if self.check(value).utcoffset() is None:
            return value.replace(tzinfo=UTC)
        try:
            return value.astimezone(UTC)
        except OverflowError:
            raise make_mismatch_error("a datetime within the years 1 to 9999 in UTC", value) from None

    def to_python_value(self, literal: LiteralValue) -> datetime:
        return self.check(literal)


class DateTransformer(_IsoTransformer[date]):
    schema_format = "date"

    def check(self, value: Any) -> date:
        if isinstance(value, datetime):
            raise make_mismatch_error("date", value)
        return super().check(value)

    def get_literal_type(self) -> LiteralType:
        return LiteralType(Simple.DATETIME)

    def to_literal(self, value: date) -> datetime:
        return datetime.combine(self.check(value), time(), UTC)

    def to_python_value(self, literal: LiteralValue) -> date:
        if not isinstance(literal, datetime) or literal.time() != time():
            raise make_mismatch_error("a date, which is a datetime at midnight", literal)
        return literal.date()


class TimedeltaTransformer(TextTransformer[timedelta]):
    """Encodes a duration as seconds in a dataclass, as mashumaro does, and as ISO 8601 elsewhere."""

    schema_format = "duration"

    def parse(self, text: str) -> timedelta:
        if match := _SIMPLE_ISO_DURATION.fullmatch(text):
            days, hours, minutes, seconds, fraction = match.groups("0")
            return timedelta(
                int(days), int(hours) * 3600 + int(minutes) * 60 + int(seconds), int(fraction.ljust(6, "0"))
            )
        if match := _CLOCK_DURATION.fullmatch(text):
            days, sign, hours, minutes, seconds, days_without_time = match.groups()
            time_part = _sum_terms([(hours, "h"), (minutes, "m"), (seconds, "s")])
            return timedelta(int(days or days_without_time or 0)) + (-time_part if sign == "-" else time_part)
        unsigned = text[1:] if text.startswith(("+", "-")) else text
        if match := _ISO_DURATION.fullmatch(unsigned.upper().replace(",", ".")):
            total = _sum_terms(list(zip(match.groups(), "ywdhms", strict=True)))
        elif unsigned == "0" or (unsigned and not _GO_DURATION_TERM.sub("", unsigned)):
            total = _sum_terms(_GO_DURATION_TERM.findall(unsigned))
        else:
            raise ValueError("not a duration")
        return -total if text.startswith("-") else total

    def read(self, data: Any) -> timedelta:
        try:
            if isinstance(data, float) or type(data) is int:
                return timedelta(0, data)
            return super().read(data)
        except ValueError, OverflowError:
            raise _make_duration_error(data) from None

    def build_encoder(self, dialect: Dialect) -> Convert:
        if not FlyteDialect.from_dialect(dialect).in_dataclass:
            return self._format_iso
        template = """
            if type({value}) is {timedelta} and -1e9 < (seconds := {value}.total_seconds()) < 1e9:
                {value} = seconds
            else:
                {value} = {encode_seconds}({value})
        """
        return make_inline_converter(template, timedelta=timedelta, encode_seconds=self._encode_seconds)

    def build_decoder(self, dialect: Dialect) -> Convert:
        template = """
            if type({value}) is not float:
                {value} = {read}({value})
            else:
                try:
                    {value} = {timedelta}(0, {value})
                except (ValueError, OverflowError):
                    raise {make_error}({value}) from None
        """
        return make_inline_converter(template, timedelta=timedelta, read=self.read, make_error=_make_duration_error)

    def schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        if FlyteDialect.from_dialect(dialect).in_dataclass:
            return {"type": "number", "format": "time-delta"}
        return super().schema(dialect, definitions)

    def get_literal_type(self) -> LiteralType:
        return LiteralType(Simple.DURATION)

    def to_literal(self, value: timedelta) -> timedelta:
        return self.check(value)

    def to_python_value(self, literal: LiteralValue) -> timedelta:
        return self.check(literal)

    def _encode_seconds(self, value: timedelta) -> float:
        seconds = self.check(value).total_seconds()
        if (
            value.microseconds
            and abs(seconds) > 2**32
            and (value.days == timedelta.max.days or self.read(seconds) != value)
        ):
            raise TypeTransformerFailedError(f"{value} would lose its microseconds as a float of seconds")
        return seconds

    def _format_iso(self, value: timedelta) -> str:
        magnitude = abs(self.check(value))
        days, seconds = magnitude.days, magnitude.seconds
        time_text = f"{seconds // 3600}H" if seconds >= 3600 else ""
        if minutes := seconds // 60 % 60:
            time_text += f"{minutes}M"
        if magnitude.microseconds:
            time_text += f"{seconds % 60}.{magnitude.microseconds:06}".rstrip("0") + "S"
        elif seconds % 60 or not magnitude:
            time_text += f"{seconds % 60}S"
        text = "-P" if value.days < 0 else "P"
        if days >= 365:
            text += f"{days // 365}Y"
        if days % 365:
            text += f"{days % 365}D"
        return f"{text}T{time_text}" if time_text else text


@lru_cache
def _format_utc_offset(offset: timedelta | None, utc_suffix: str) -> str:
    if offset is None:
        return ""
    return time(tzinfo=timezone(offset)).isoformat().removeprefix("00:00:00") if offset else utc_suffix


def _format_zone_suffix(value: Any) -> str:
    """Return the suffix by which a reader restores the zone of `value`, and with it its daylight saving time."""
    if zone_name := getattr(value.tzinfo, "key", None):
        return f"[{zone_name}]"
    if value.tzinfo.utcoffset(None) is None:
        raise make_mismatch_error("a datetime with a ZoneInfo or a fixed UTC offset", value)
    return ""


def _make_duration_error(data: Any) -> TypeTransformerFailedError:
    return make_mismatch_error("timedelta (1:30:00, 1h30m or PT1H30M)", data)


def _sum_terms(terms: list[tuple[str, str]]) -> timedelta:
    """Return the exact sum of `(amount, unit)` pairs, rounded to microseconds."""
    microseconds = [
        (int(amount) if amount.isdigit() else Fraction(amount)) * _MICROSECONDS_PER_UNIT[unit]
        for amount, unit in terms
        if amount
    ]
    return timedelta(microseconds=round(sum(microseconds)))
