import tracemalloc

import numpy as np
import pytest

import sac_analysis as sac

onnxruntime = pytest.importorskip("onnxruntime")
tokenizers = pytest.importorskip("tokenizers")

REQUEST = "shrink"
SYNONYMS = {"shrink": 1, "compress": 1, "zip": 1, "archive": 1, "order": 2, "email": 3}


def field(number, content):
    """A Protocol Buffers field: a small whole number, or bytes after their length."""
    if isinstance(content, int):
        return bytes([number << 3, content])
    length = [len(content)] if len(content) < 128 else [len(content) % 128 + 128, len(content) >> 7]
    return bytes([number << 3 | 2, *length]) + content


def write_model(folder, meanings):
    """An ONNX graph that looks each token up in a table, in which synonyms share a row."""
    folder.mkdir()
    vocabulary = {word: number for number, word in enumerate(["?", *meanings])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    rows = np.diag(np.float32([0.01, 1, 1, 1]))[[0, *meanings.values()]]
    table = (
        field(1, len(rows)) + field(1, 4) + field(2, 1) + field(8, b"t") + field(9, rows.tobytes())
    )
    node = field(1, b"t") + field(1, b"input_ids") + field(2, b"out") + field(4, b"Gather")
    ids = field(1, b"input_ids") + field(2, field(1, field(1, 7)))
    out = field(1, b"out") + field(2, field(1, field(1, 1)))
    graph = field(1, node) + field(2, b"g") + field(5, table) + field(11, ids) + field(12, out)
    (folder / "model.onnx").write_bytes(field(1, 8) + field(7, graph) + field(8, field(2, 13)))
    return str(folder)


def test_meaning_finds_a_tool_that_shares_no_word(study, router, tmp_path):
    model = write_model(tmp_path / "model", SYNONYMS)
    fitted = study.replace(embeddings=model).router()
    scores, plain = fitted.scores(REQUEST), router.scores(REQUEST)
    assert max(scores, key=scores.get) == "files/compress" != max(plain, key=plain.get)
    wider = fitted.with_tools([{"name": "tar", "description": "archive"}])
    assert "tar" in wider.select("anything new in my inbox since 17 shrink")

    fitted.save(path := tmp_path / "shop.router")
    assert sac.load_router(path).scores(REQUEST) == scores
    moved = write_model(tmp_path / "moved", SYNONYMS)
    assert sac.load_router(path, embeddings=moved).scores(REQUEST) == scores
    with pytest.raises(sac.SacError, match="not the embedding model"):
        sac.load_router(path, embeddings=write_model(tmp_path / "other", {"order": 1}))


def test_long_messages_do_not_stay_in_memory(study, tmp_path):
    router = study.replace(embeddings=write_model(tmp_path / "model", SYNONYMS)).router()
    tracemalloc.start()
    for number in range(10):
        router.conversation().request(f"{number} {'x' * 1_000_000}")
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 1_000_000


def test_a_folder_without_a_model_says_what_it_needs(study, tmp_path):
    with pytest.raises(sac.SacError, match=r"needs `tokenizer\.json`"):
        study.replace(embeddings=str(tmp_path)).router()
    (tmp_path / "tokenizer.json").write_text("{")
    (tmp_path / "model.onnx").write_text("?")
    with pytest.raises(sac.SacError, match="could not be read"):
        study.replace(embeddings=str(tmp_path)).router()


def test_another_model_under_the_same_name_gets_none_of_the_firsts_results(
    shop_log, tmp_path, monkeypatch
):
    for project, meanings in {"one": {"order": 1}, "two": SYNONYMS}.items():
        (tmp_path / project).mkdir()
        write_model(tmp_path / project / "model", meanings)
        monkeypatch.chdir(tmp_path / project)
        fitted = sac.Study(shop_log, cache=tmp_path, embeddings="model").router()
    assert fitted.to_bytes() == sac.Study(shop_log, embeddings="model").router().to_bytes()
