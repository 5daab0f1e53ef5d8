"""Annotations that read an output from CSV, TSV, JSON Lines, YAML or TOML, and a reader of sample sheets."""

lazy from dunnage_formats.formats import Csv, JsonLines, Toml, Tsv, Yaml
lazy from dunnage_formats.sheets.records import read_sheet
lazy from dunnage_formats.yaml_reader import YamlReader, list_yaml_entries, parse_yaml_documents

__all__ = [
    "Csv",
    "JsonLines",
    "Toml",
    "Tsv",
    "Yaml",
    "YamlReader",
    "list_yaml_entries",
    "parse_yaml_documents",
    "read_sheet",
]
