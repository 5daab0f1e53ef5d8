"""A transformer that stores its value as a file leaves no file behind."""

from typing import Annotated

import pytest

from dunnage import File, TypeTransformer
from dunnage.types import ContainerForm, decode_readable_file
from tests.support import make_host_task


class TextFileTransformer(TypeTransformer[str]):
    form = ContainerForm.FILE

    def to_json(self, value):
        return self.engine.transformer(File).to_json(File.from_bytes(value.encode()))

    def from_json(self, data):
        return decode_readable_file(data, self.engine).read_text()

    from_text = from_json


@pytest.mark.parametrize("options", [{}, {"cache": "auto"}, {"metadata_format": "PROTO"}])
def test_call_with_file_backed_type_leaves_no_file(home, options):
    text_file = Annotated[str, TextFileTransformer]
    task = make_host_task("tr a-z A-Z < /var/inputs/v > /var/outputs/o", {"v": text_file}, {"o": text_file}, **options)
    results = [task.run({"v": "abc"}) for _ in range(2)]
    assert [result.outputs["o"] for result in results] == ["ABC", "ABC"]
    assert results[1].cached == ("cache" in options)
    assert [*home.glob("outputs/*"), *home.glob("work/*")] == []
