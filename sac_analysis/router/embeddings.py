"""An optional sentence-embedding model, run through ONNX, to match requests by meaning."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from sac_analysis import progress
from sac_analysis.arrays import Floats
from sac_analysis.errors import SacError
from sac_analysis.router.tools import Tool
from sac_analysis.terms import LONGEST_TEXT, terms
from sac_analysis.words import code

EXAMPLE = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 128
_TOKENIZER, _GRAPHS = "tokenizer.json", ("onnx/model.onnx", "model.onnx")


@dataclass(frozen=True, eq=False)
class Meanings:
    """The tools' descriptions as vectors. Those of requests are never saved."""

    model: str  # a name on the hub, or a folder
    vectors: Floats  # (M, d), of length 1

    def match(self, request: str) -> Floats:
        """(M,) cosines with the request."""
        return self.vectors @ _embed(self.model, request[:LONGEST_TEXT])  # It keeps its texts.

    def updated(self, before: Sequence[Tool], after: Sequence[Tool]) -> Meanings:
        known = dict(zip(map(_text, before), self.vectors, strict=True))
        vectors = [known[t] if t in known else _embed(self.model, t) for t in map(_text, after)]
        return Meanings(self.model, np.array(vectors))

    def check(self, first: Tool) -> None:
        """Raise unless the model still gives the first tool the vector that it had."""
        now = _embed(self.model, _text(first))
        if now.shape != self.vectors[0].shape or now @ self.vectors[0] < 0.99:
            raise SacError(
                f"{code(self.model)} is not the embedding model that this router was fitted with. "
                "Point to that model, or fit the router again."
            )


def embed_tools(model: str, tools: Sequence[Tool]) -> Floats:
    """(M, d) a vector for each tool's name and description."""
    model, vectors = located(model), []
    for done, tool in enumerate(tools):
        progress.advance("Embedding tool descriptions", done, len(tools))
        vectors.append(_embed(model, _text(tool)))
    return np.array(vectors)


def located(model: str) -> str:
    """A folder's absolute path, or a name on the hub as it is."""
    return str(Path(model).resolve()) if Path(model).is_dir() else model


def model_identity(model: str) -> str:
    """Differs where the same name comes to mean another folder, or other files in it."""
    files = [Path(model, name) for name in (_TOKENIZER, *_GRAPHS)]
    return repr([located(model), *(file.stat().st_mtime_ns for file in files if file.is_file())])


def _text(tool: Tool) -> str:
    return f"{' '.join(terms(f'{tool.group} {tool.name}'))}: {tool.description}"


@lru_cache(maxsize=4096)  # a fit reads each request more than once
def _embed(model: str, text: str) -> Floats:
    """The mean of the token vectors, of length 1."""
    tokenizer, session = _load(model)
    clean = text[:LONGEST_TEXT].encode(errors="replace").decode()
    ids = np.array([tokenizer.encode(clean).ids or [0]], dtype=np.int64)
    given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    wanted = {entry.name for entry in session.get_inputs()}
    if not wanted <= given.keys():
        raise SacError(f"{code(model)} is not a sentence-embedding model. Try {code(EXAMPLE)}.")
    output = session.run(None, {name: given[name] for name in wanted})[0]
    vector = output.reshape(-1, output.shape[-1]).mean(axis=0, dtype=np.float32)
    return vector / (np.linalg.norm(vector) or 1)


@lru_cache(maxsize=2)
def _load(model: str) -> tuple[Any, Any]:
    try:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        folder = Path(model) if Path(model).is_dir() else _download(model)
    except ImportError as error:
        raise SacError("Embeddings need their extra: uv sync --extra embeddings.") from error
    graphs = [folder / name for name in _GRAPHS if (folder / name).is_file()]
    if not graphs or not (folder / _TOKENIZER).is_file():
        raise SacError(
            f"{code(model)} needs {code(_TOKENIZER)} and {code(_GRAPHS[0])} or "
            f"{code(_GRAPHS[1])}. Try {code(EXAMPLE)}."
        )
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # one short text at a time gains little from more
    try:
        tokenizer = Tokenizer.from_file(str(folder / _TOKENIZER))
        tokenizer.padding, tokenizer.truncation = None, Truncation(MOST_TOKENS)
        session = onnxruntime.InferenceSession(graphs[0], options, ["CPUExecutionProvider"])
        return tokenizer.compile(), session
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise SacError(f"The model in {code(model)} could not be read: {code(error)}.") from error


def _download(model: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(model, allow_patterns=[_TOKENIZER, *_GRAPHS]))
    except (OSError, ValueError) as error:
        raise SacError(
            f"{code(model)} is not a folder, and the Hugging Face hub did not give a model of that "
            f"name. Check the name and the connection, or try {code(EXAMPLE)}."
        ) from error
