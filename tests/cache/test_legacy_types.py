"""The reprs that union types had before Python 3.14."""

from dunnage_cache.legacy_types import list_legacy_reprs


def test_list_legacy_reprs_without_unions_returns_current_reprs():
    assert list_legacy_reprs([int, list[str]]) == [["<class 'int'>", "list[str]"]]


def test_list_legacy_reprs_with_12_unions_returns_every_combination():
    variants = list_legacy_reprs([int | None] * 12)
    assert len(set(map(tuple, variants))) == len(variants) == 2**12
    assert variants[0] == ["int | None"] * 12


def test_list_legacy_reprs_with_13_unions_assumes_one_syntax():
    assert list_legacy_reprs([*[int | None] * 11, list[int | str] | None, bool]) == [
        [*["int | None"] * 11, "list[int | str] | None", "<class 'bool'>"],
        [*["typing.Optional[int]"] * 11, "typing.Optional[list[typing.Union[int, str]]]", "<class 'bool'>"],
    ]
