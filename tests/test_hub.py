"""Other people's models: from a folder, and from a stand-in for the hub."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from cliora import InputError
from cliora.corpus.vectors import read_vectors, sentence_vectors
from cliora.regions import OwlVitExtractor

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "dog", "cat", "photo", "of"]
SMALL = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
TOWERS = {"text_config": SMALL | {"vocab_size": 10}, "vision_config": SMALL | {"image_size": 64}, "projection_dim": 8}
COMMIT = "1" * 40


def saved(model, folder):
    model.save_pretrained(folder)
    transformers.BertTokenizer(vocab={word: k for k, word in enumerate(WORDS)}).save_pretrained(folder)
    return folder


def bert():
    return transformers.BertModel(transformers.BertConfig(vocab_size=10, **SMALL), add_pooling_layer=False)


def detect(folder):
    return OwlVitExtractor(weights=folder)([Image.effect_noise((9, 9), 0).convert("RGB")], 3)[0]


def test_a_detector_is_loaded_whole_and_in_float32_or_refused(tmp_path):
    model = transformers.OwlViTForObjectDetection(transformers.OwlViTConfig(**TOWERS))
    half, full = detect(saved(model.bfloat16(), tmp_path / "half")), detect(saved(model.float(), tmp_path / "full"))
    np.testing.assert_array_equal(half.features, full.features)

    weights = load_file(path := tmp_path / "full/model.safetensors")
    save_file({key: x.clone() for key, x in weights.items() if not key.startswith("box_head")}, path)
    with pytest.raises(InputError, match=r"full: lacks 6 of the weights of its model, such as box_head"):
        detect(path.parent)
    with pytest.raises(InputError, match="holds a model of type owlv2, but one of type owlvit"):
        detect(saved(transformers.Owlv2ForObjectDetection(transformers.Owlv2Config(**TOWERS)), tmp_path / "v2"))


def test_clip_gives_its_text_towers_vectors(tmp_path):
    saved(model := transformers.CLIPModel(transformers.CLIPConfig(**TOWERS)), tmp_path)
    expected = model.text_model.embeddings.token_embedding.weight[WORDS.index("dog")]
    assert read_vectors(["dog"], tmp_path)["dog"].tolist() == expected.tolist()
    assert sentence_vectors([["a", "dog"]], str(tmp_path)).shape == (1, 8)


def test_a_folder_that_gives_no_word_vectors_is_refused(tmp_path):
    with pytest.raises(InputError, match="type vit, which has no table of word vectors"):
        read_vectors(["dog"], saved(transformers.ViTModel(transformers.ViTConfig(**SMALL)), tmp_path / "vit"))
    bert().save_pretrained(folder := tmp_path / "bert")
    with pytest.raises(InputError, match="has no tokenizer"):
        read_vectors(["dog"], folder)
    (path := saved(bert(), folder) / "model.safetensors").write_bytes(path.read_bytes()[:-99])
    with pytest.raises(InputError, match=r"bert.* missing or cut off"):
        read_vectors(["dog"], folder)


class Hub(BaseHTTPRequestHandler):
    """Serves the server's `folder` as every model. Its `fault` is a status to refuse with, or ``cut``: the
    connection then drops halfway through the weights, however often the rest is asked for.
    """

    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path.startswith("/turn/"):
            self.server.fault = self.path.removeprefix("/turn/")
            return self.answer(200, b"", {})
        if self.server.fault.isdigit():
            return self.answer(int(self.server.fault), b"{}", {})
        name = self.path.partition("?")[0].rpartition("/")[2]
        file, status = self.server.folder / name, 200
        if "/api/" in self.path:
            listed = [{"rfilename": own.name} for own in self.server.folder.iterdir()]
            data = json.dumps(
                [] if "/tree/" in self.path else {"id": "a/b", "sha": COMMIT, "siblings": listed}
            ).encode()
        else:
            data, status = (file.read_bytes(), 200) if file.is_file() else (b"", 404)
        headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(data).hexdigest()}
        headers |= {"X-Error-Code": "EntryNotFound"} if status == 404 else {}
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        if start:
            status, headers["Content-Range"] = 206, f"bytes {start}-{len(data) - 1}/{len(data)}"
        cut = self.server.fault == "cut" and name == "model.safetensors"
        return self.answer(status, data[start:], headers, len(data) // 2 - start if cut else None)

    def answer(self, status, data, headers, sent=None):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data[:sent])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


USER = """
    import sys, time, urllib.request, huggingface_hub.utils, transformers
    from cliora import InputError
    from cliora.corpus.vectors import read_vectors
    from cliora.progress import show_progress

    time.sleep = lambda _: None  # between the hub's retries
    show_progress()
    for turn in ("401", "403", "503", "cut", "first", "second"):
        urllib.request.urlopen(f"{sys.argv[1]}/turn/{turn}")
        print(turn, file=sys.stderr)
        try:
            print(read_vectors(["dog"], "some/model")["dog"].tolist())
        except InputError as error:
            print(error)
    logging = transformers.logging
    print(logging.get_verbosity(), logging.set_tqdm_hook(None), huggingface_hub.utils.are_progress_bars_disabled())
"""


def test_a_download_survives_refusal_and_interruption_and_then_the_hub_is_left_alone(tmp_path, run_python):
    model = bert()
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.requests, server.fault = saved(model, tmp_path / "model"), [], ""
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        hub = {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path / "hub")}
        done = run_python(
            USER, address, env=hub | {"HF_HUB_OFFLINE": "0", "no_proxy": "127.0.0.1", "TQDM_POSITION": "-1"}
        )
        server.shutdown()
    assert done.returncode == 0, done.stderr
    *refusals, cut, first, second, settings = done.stdout.splitlines()
    start = "cannot load the pretrained model 'some/model'. "
    for status, refusal in zip((401, 403, 503), refusals, strict=True):
        assert refusal.startswith(start) and f"the hub answered {status}" in refusal
    assert cut.startswith(f"{start}Check the name") and "the connection failed (peer closed" in cut
    assert first == second == str(model.embeddings.word_embeddings.weight[WORDS.index("dog")].tolist())
    assert server.requests[-1] == "/turn/second" and settings == "30 None False"
    shown = done.stderr.partition("first\n")[2]
    assert "downloading some/model" in shown and "model.safetensors" in shown and shown.endswith("second\n")
