import pytest
from flyteidl2.core import identifier_pb2, literals_pb2, tasks_pb2
from google.protobuf import empty_pb2, struct_pb2, timestamp_pb2, wrappers_pb2

from dunnage import ContainerTask, TypeEngine
from dunnage.errors import TypeTransformerFailedError
from dunnage_flyteidl import literal_from_proto, literal_to_proto
from tests.engines import IMAGE

ENGINE = TypeEngine()
Identifier = identifier_pb2.Identifier


def make_list_value(*items):
    message = struct_pb2.ListValue()
    message.extend(items)
    return message


@pytest.mark.parametrize(
    "message",
    [
        Identifier(resource_type="TASK", name="é"),
        tasks_pb2.TaskMetadata(retries={"retries": 3}, tags={"b": "1", "a": "2"}, timeout={"seconds": 5}),
        literals_pb2.Primitive(integer=2**63 - 1),
        literals_pb2.Primitive(float_value=float("inf")),
        literals_pb2.Binary(value=b"\xff\x00"),
        empty_pb2.Empty(),
        make_list_value(1, 1e300, "a", None, [True], {"k": 2.5}),
        timestamp_pb2.Timestamp(seconds=1, nanos=1),
        wrappers_pb2.Int32Value(value=7),
    ],
    ids=lambda message: type(message).__name__,
)
def test_protobuf_message_round_trips(message):
    for python_type in (type(message), type(message) | None):
        literal = literal_from_proto(literal_to_proto(ENGINE.to_literal(message, python_type)))
        assert ENGINE.to_python_value(literal, python_type) == message


def test_protobuf_message_is_json_in_container(backend):
    script = "sed s/before/after/ /var/inputs/id > /var/outputs/id"
    task = ContainerTask(
        "t", IMAGE, ["sh", "-c", script], {"id": Identifier}, outputs={"id": Identifier}, backend=backend
    )
    assert task(Identifier(name="before", project="p")) == Identifier(name="after", project="p")


def test_transformer_rejects_unknown_fields_and_wrong_class():
    with pytest.raises(TypeTransformerFailedError, match="would be lost"):
        ENGINE.to_literal(empty_pb2.Empty.FromString(b"\x08\x01"), empty_pb2.Empty)
    with pytest.raises(TypeTransformerFailedError, match="expected Identifier, got Empty"):
        ENGINE.to_literal(empty_pb2.Empty(), Identifier)
    with pytest.raises(TypeTransformerFailedError, match="nmae"):
        ENGINE.transformer(Identifier).from_text('{"nmae": "x"}')
