"""A backbone that cannot be used gets one line, before any folder is made."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import huggingface_hub
import pytest
import torch
from backbones import save_backbone
from helpers import serving
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, BertTokenizer, ByT5Tokenizer

from gltmn.cli import main
from gltmn.core.seeding import process_lock
from gltmn.data import hub
from gltmn.pretrained.backbone import load_model


@pytest.fixture
def refusal(capsys):
    def refusal(*flags):
        Path("text.log").write_text("some text\n")
        capsys.readouterr()
        assert main(["run", "--corpus=text.log", "--steps=2", "--lookback=9", "--device=cpu", *flags]) == 2
        lines = capsys.readouterr().err.splitlines()
        assert len(lines) == 1 and not Path("reports").exists(), lines
        return lines[0]

    return refusal


def edit(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def pickled(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def own_code(folder):
    edit(folder, model_type="theirs", auto_map={"AutoConfig": "theirs.Config"})
    (folder / "theirs.py").write_text("import pathlib; pathlib.Path('reports').mkdir()")


def other_tokenizer(words):
    return lambda folder: ([path.unlink() for path in folder.glob("token*")], words.save_pretrained(folder))


def headless(folder):
    weights = load_file(folder / "model.safetensors")
    save_file({name: value for name, value in weights.items() if "lm_head" not in name}, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "flags", "message"),
    [
        (None, ["--level=word"], "has a tokenizer of its own"),
        (None, ["--lookback=120"], "reads at most 128 tokens"),
        (None, ["--models=gltmn-hybrid(neighbours=99)"], "0 to 31 neighbours"),
        (None, ["--backbone=", "--models=lora"], "lora needs a pretrained model"),
        (lambda folder: edit(folder, intermediate_size=10**11), [], "GB. Choose a smaller one, or dtype bfloat16"),
        (lambda folder: edit(folder, vocab_size=100), [], "has 300 tokens, and the model only 100"),
        (AutoConfig.for_model("bert").save_pretrained, [], "is a bert model"),
        (AutoConfig.for_model("t5").save_pretrained, [], "is a t5 model"),
        (lambda folder: (folder / "config.json").unlink(), [], "has no config.json"),
        (lambda folder: [path.unlink() for path in folder.glob("token*")], [], "tokenizer"),
        (lambda folder: (folder / "model.safetensors").write_text("cut"), [], "weights of the backbone tiny cannot"),
        (other_tokenizer(BertTokenizer({"[UNK]": 0, "a": 1, "b": 2})), [], "does not keep spaces and line breaks"),
        (other_tokenizer(ByT5Tokenizer(extra_ids=0)), [], "has no tokenizer.json"),
        (lambda folder: save_backbone(folder, "mixtral"), [], "a mixture of experts, and adapters cannot reach"),
        (pickled, [], "has no model.safetensors"),
        (own_code, [], "custom code"),
        (headless, [], "has no weights for lm_head.weight"),
    ],
)
def test_an_unsuitable_folder(damage, flags, message, refusal):
    folder = save_backbone(Path("tiny"), "llama")
    if damage:
        damage(folder)
    assert message in refusal("--backbone=tiny", *flags)


def test_without_the_extra(refusal, monkeypatch):
    monkeypatch.setattr(hub, "find_spec", lambda _: None)
    assert "pip install 'gltmn[hf]'" in refusal("--backbone=any/model")


class Hub(BaseHTTPRequestHandler):
    """Answers as the Hub does for a model that it will not give."""

    def do_GET(self):
        status, code = (403, "GatedRepo") if "gated" in self.path else (404, "RepoNotFound")
        self.send_response(status)
        self.send_header("X-Error-Code", "RevisionNotFound" if "v9" in self.path else code)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_HEAD = do_GET

    def do_CONNECT(self):
        """As a proxy, it refuses everything."""
        self.send_error(403)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with serving(Hub) as server:
        yield f"127.0.0.1:{server.server_port}"


@pytest.fixture
def hub_at(monkeypatch, tmp_path):
    def hub_at(address, proxy=None):
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        if proxy:
            monkeypatch.setenv("https_proxy", proxy)
        huggingface_hub.close_session()
        hub._source.cache_clear()

    yield hub_at
    huggingface_hub.close_session()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("some/gated", "is gated"),
        ("some/absent", "is not a folder, or a model on"),
        ("./no/such/folder", "is not a folder, or a model on"),
        ("some/model@v9", "has no revision 'v9'"),
    ],
)
def test_a_name_that_the_hub_refuses(name, message, server, hub_at, refusal):
    hub_at(f"http://{server}")
    assert message in refusal(f"--backbone={name}")


@pytest.mark.parametrize("proxy", [False, True], ids=["no network", "a proxy that refuses"])
def test_without_the_hub_only_a_cached_copy_works(proxy, server, hub_at, refusal, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # between retries
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))  # and never listens
        hub_at(f"https://127.0.0.1:{silent.getsockname()[1]}", f"http://{server}" if proxy else None)
        reason = "cannot be downloaded: ProxyError: 403" if proxy else "the Hugging Face Hub cannot be reached"
        assert f"is not in the cache, and {reason}" in refusal("--backbone=some/model")

        cached, commit = Path("cache/models--some--model"), "1" * 40
        save_backbone(cached / "snapshots" / commit)
        (cached / "refs").mkdir()
        (cached / "refs/main").write_text(commit)
        flags = ["--corpus=text.log", "--steps=2", "--lookback=9", "--backbone=some/model", "--models=frozen"]
        assert main(["run", *flags, "--no-report"]) == 0


def test_threads_that_load_a_backbone_leave_the_default_type_alone(monkeypatch):
    edit(folder := save_backbone(Path("tiny"), "llama"), dtype="bfloat16")
    source, change, seen = hub.find_backbone(str(folder)), torch.set_default_dtype, []

    def lock_is_free():
        if free := process_lock.acquire(blocking=False):
            process_lock.release()
        return free

    def watched(dtype):
        with ThreadPoolExecutor(1) as other:
            seen.append((dtype, other.submit(lock_is_free).result()))
        change(dtype)

    monkeypatch.setattr(torch, "set_default_dtype", watched)
    assert source.skeleton.dtype == torch.float32 and load_model(source, torch.bfloat16).dtype == torch.bfloat16
    assert (torch.bfloat16, False) in seen and not any(free for _, free in seen)
    assert torch.get_default_dtype() == torch.float32
