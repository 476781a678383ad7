"""Real sentence embeddings: all-MiniLM-L6-v2 on the prose in installed libraries' docstrings."""

import ast
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from tempfile import gettempdir

import numpy as np

ROWS = 20_000
_MODEL = "Xenova/all-MiniLM-L6-v2"  # the ONNX export of sentence-transformers' model
_LIBRARIES = ("numpy", "scipy", "sklearn", "pandas", "matplotlib", "pyarrow")
_SENTENCE = re.compile(r"[A-Z][a-z]*(?: [a-z,'-]+){4,15}\.")
_BATCH = 64


def embeddings() -> np.ndarray:
    """Up to `ROWS` unit rows of 384 float32s. Making them takes a minute, so they are kept."""
    kept = Path(gettempdir()) / "clustering-benchmark-embeddings.npy"
    if not kept.exists():
        np.save(kept, _embed(sorted(set(_sentences()))[:ROWS]))
    return np.load(kept)


def _sentences() -> Iterator[str]:
    documented = (ast.Module, ast.ClassDef, ast.FunctionDef)
    for library in _LIBRARIES:
        for path in Path(find_spec(library).origin).parent.rglob("*.py"):
            if "tests" not in path.parts:
                for node in ast.walk(ast.parse(path.read_bytes())):
                    if isinstance(node, documented) and (text := ast.get_docstring(node)):
                        yield from _SENTENCE.findall(" ".join(text.split()))


def _embed(sentences: list[str]) -> np.ndarray:
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(_MODEL, "tokenizer.json")).compile()
    model = InferenceSession(hf_hub_download(_MODEL, "onnx/model.onnx"))
    by_length: dict[int, list[list[int]]] = {}  # so that no batch needs padding
    for encoding in tokenizer.encode_batch(sentences, padding=None):
        by_length.setdefault(len(encoding.ids), []).append(encoding.ids)
    means = []
    for tokens in by_length.values():
        for start in range(0, len(tokens), _BATCH):
            ids = np.array(tokens[start : start + _BATCH])
            given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            means.append(model.run(None, given)[0].mean(axis=1))
    x = np.concatenate(means)
    return x / np.linalg.norm(x, axis=1, keepdims=True)
