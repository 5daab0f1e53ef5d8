"""Converts literal types to and from FlyteIDL."""

from flyteidl2.core import types_pb2

from dunnage.errors import TypeTransformerFailedError
from dunnage.types.literals import (
    BlobType,
    CollectionType,
    DatasetType,
    EnumType,
    LiteralType,
    MapType,
    Simple,
    UnionType,
)
from dunnage_flyteidl.structs import fill_struct, struct_to_dict

_SIMPLE_TYPES_BY_NUMBER = {types_pb2.SimpleType.Value(kind.name): kind for kind in Simple}


def type_to_proto(literal_type: LiteralType) -> types_pb2.LiteralType:
    """Convert a literal type to a FlyteIDL message."""
    message = types_pb2.LiteralType()
    match literal_type.kind:
        case Simple(name=name):
            message = types_pb2.LiteralType(simple=name)
        case CollectionType(item_type):
            message.collection_type.CopyFrom(type_to_proto(item_type))
        case MapType(value_type):
            message.map_value_type.CopyFrom(type_to_proto(value_type))
        case BlobType() as blob_type:
            message.blob.CopyFrom(blob_type_to_proto(blob_type))
        case EnumType(values):
            message.enum_type.CopyFrom(types_pb2.EnumType(values=values))
        case UnionType(variants):
            message.union_type.CopyFrom(types_pb2.UnionType(variants=map(type_to_proto, variants)))
        case DatasetType() as dataset_type:
            message.structured_dataset_type.CopyFrom(dataset_type_to_proto(dataset_type))
    if literal_type.metadata is not None:
        fill_struct(message.metadata, literal_type.metadata)
    if literal_type.annotations is not None:
        fill_struct(message.annotation.annotations, literal_type.annotations)
    if literal_type.tag:
        message.structure.tag = literal_type.tag
    return message


def type_from_proto(message: types_pb2.LiteralType) -> LiteralType:
    """Convert a FlyteIDL message to a literal type."""
    return LiteralType(
        _kind_from_proto(message),
        struct_to_dict(message.metadata, restore_ints=True) if message.HasField("metadata") else None,
        struct_to_dict(message.annotation.annotations, restore_ints=True) if message.HasField("annotation") else None,
        message.structure.tag,
    )


def _kind_from_proto(
    message: types_pb2.LiteralType,
) -> Simple | CollectionType | MapType | BlobType | EnumType | UnionType | DatasetType:
    match message.WhichOneof("type"):
        case "simple" if message.simple in _SIMPLE_TYPES_BY_NUMBER:
            return _SIMPLE_TYPES_BY_NUMBER[message.simple]
        case "collection_type":
            return CollectionType(type_from_proto(message.collection_type))
        case "map_value_type":
            return MapType(type_from_proto(message.map_value_type))
        case "blob":
            return blob_type_from_proto(message.blob)
        case "enum_type":
            return EnumType(tuple(message.enum_type.values))
        case "union_type":
            return UnionType(tuple(map(type_from_proto, message.union_type.variants)))
        case "structured_dataset_type":
            return dataset_type_from_proto(message.structured_dataset_type)
        case None:
            raise TypeTransformerFailedError("the literal type is empty")
    raise TypeTransformerFailedError(f"the literal type {' '.join(str(message).split())[:100]!r} is not supported")


def blob_type_to_proto(blob_type: BlobType) -> types_pb2.BlobType:
    return types_pb2.BlobType(format=blob_type.format, dimensionality="MULTIPART" if blob_type.multipart else "SINGLE")


def blob_type_from_proto(message: types_pb2.BlobType) -> BlobType:
    return BlobType(message.dimensionality == types_pb2.BlobType.MULTIPART, message.format)


def dataset_type_to_proto(dataset_type: DatasetType) -> types_pb2.StructuredDatasetType:
    message = types_pb2.StructuredDatasetType(format=dataset_type.format)
    for name, column_type in dataset_type.columns:
        message.columns.add(name=name, literal_type=type_to_proto(column_type))
    return message


def dataset_type_from_proto(message: types_pb2.StructuredDatasetType) -> DatasetType:
    columns = tuple((column.name, type_from_proto(column.literal_type)) for column in message.columns)
    return DatasetType(columns, message.format)
