"""Rank scanned PDFs by their similarity to a query: python embeddings.py DIRECTORY QUERY

poppler and tesseract read each PDF, and a small ONNX model embeds its first 128 tokens. The model is downloaded into
the directory `models`. This script needs NumPy and dunnage-numpy.
"""

import functools
import sys
from pathlib import Path

import numpy
from numpy.typing import NDArray

from dunnage import File, Image, Mount, container_task
from dunnage_python import python_task

MODEL = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"  # The weights are not in the cache key, but this constant is.
MODELS_DIRECTORY = Path("models").absolute()

ocr_image = Image.from_base("debian:12-slim").with_apt_packages("poppler-utils", "tesseract-ocr")
model_image = Image.from_debian_base((3, 14)).with_pip_packages("huggingface_hub", "onnxruntime", "tokenizers")


@container_task(
    image=ocr_image,
    cache="auto",
    env_vars={"OMP_THREAD_LIMIT": "1"},
    local_logs=False,
    script="""
        pdftoppm -r 150 -gray {{.paths.pdf}} /tmp/page
        for page in /tmp/page-*.pgm; do
            tesseract "$page" stdout
        done > {{.outputs.o0}}
    """,
)
def read_pdf(pdf: File) -> str: ...


@functools.cache
def load_model():
    """Return the tokenizer and the model. This runs once in each worker, and only the image has these packages."""
    import onnxruntime  # type: ignore
    from huggingface_hub import hf_hub_download  # type: ignore
    from tokenizers import Tokenizer  # type: ignore

    print(f"Loading {MODEL}")
    download = functools.partial(hf_hub_download, MODEL, revision=REVISION, cache_dir="/models")
    tokenizer = Tokenizer.from_file(download("tokenizer.json")).compile()
    return tokenizer, onnxruntime.InferenceSession(download("onnx/model.onnx"))


@python_task(
    image=model_image,
    cache="auto",
    reuse=True,
    batch_size=32,
    mounts=[Mount(MODELS_DIRECTORY, "/models", read_only=False, in_cache_key=False)],
)
def embed(text: list[str]) -> list[NDArray[numpy.float32]]:
    """Return a unit vector for each text: the mean of the embeddings of its tokens."""
    tokenizer, session = load_model()
    encodings = tokenizer.encode_batch(text)
    ids = numpy.array([encoding.ids for encoding in encodings])
    mask = numpy.array([encoding.attention_mask for encoding in encodings])
    tokens, *_ = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": numpy.zeros_like(ids)})
    vectors = tokens.sum(axis=1, where=mask[:, :, None] == 1)
    return list(vectors / numpy.linalg.norm(vectors, axis=1, keepdims=True))


def main(directory: Path, query: str) -> list[tuple[float, str]]:
    """Return the similarity and the name of each PDF in `directory`, most similar first."""
    MODELS_DIRECTORY.mkdir(exist_ok=True)
    paths = sorted(directory.glob("*.pdf"))
    texts = [query, *read_pdf.map({"pdf": path} for path in paths)]
    # One worker serves all the batches, so the model is loaded once.
    query_vector, *vectors = embed.map([{"text": text} for text in texts], concurrency=1)
    similarities = [float(vector @ query_vector) for vector in vectors]
    return sorted(zip(similarities, [path.name for path in paths], strict=True), reverse=True)


if __name__ == "__main__":
    for similarity, name in main(Path(sys.argv[1]), sys.argv[2]):
        print(f"{similarity:.2f} {name}")
