"""Tiny random backbones, saved as transformers saves real ones."""

import json
from functools import cache

import torch
from helpers import made_up_text
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, LlamaTokenizer, PreTrainedTokenizerFast

TEXTS = {"one": made_up_text("abcdé", 1, 300), "two": made_up_text("vwxyč", 2, 300)}
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "vocab_size": 304, "bos_token_id": 0, "eos_token_id": 0}
ATTENTION = {"num_attention_heads": 2, "max_position_embeddings": 128, "initializer_range": 0.2}
KINDS = {
    "gpt2": ATTENTION,
    "llama": ATTENTION | {"intermediate_size": 24, "num_key_value_heads": 1},
    "gemma2": ATTENTION | {"intermediate_size": 24, "num_key_value_heads": 1, "head_dim": 8, "sliding_window": 30},
    "falcon": ATTENTION,
    "mixtral": ATTENTION | {"intermediate_size": 24, "num_key_value_heads": 1, "num_local_experts": 4},
    "mamba": {"state_size": 4, "initializer_range": 0.2},
}


@cache
def tokenizer(missing="", add_prefix_space=False):
    """300 tokens, which is fewer than the models have outputs, with none for the `missing` bytes' letters."""
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=add_prefix_space), decoders.ByteLevel()
    options = {"special_tokens": ["<s>"], "initial_alphabet": [*{*pre_tokenizers.ByteLevel.alphabet()} - {*missing}]}
    bpe.train_from_iterator(TEXTS.values(), trainers.BpeTrainer(vocab_size=300, show_progress=False, **options))
    return PreTrainedTokenizerFast(tokenizer_object=bpe, bos_token="<s>")


def sentencepiece(style="llama"):
    """A tokenizer that adds a space: Llama's, an `older` file's, or one with `unknown` tokens and no bytes."""
    bpe = Tokenizer(models.BPE(unk_token="<unk>"))
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=45, special_tokens=["<s>", "<unk>", "</s>"], show_progress=False)
    bpe.train_from_iterator([line for text in TEXTS.values() for line in text.splitlines()] + ["\n"], trainer)
    if style != "unknown":
        learned = json.loads(bpe.to_str())["model"]
        tokens = [*learned["vocab"], *(f"<0x{byte:02X}>" for byte in range(256))]
        llama = LlamaTokenizer({token: n for n, token in enumerate(tokens)}, [*map(tuple, learned["merges"])])
        if style == "llama":
            return llama
        bpe = llama.backend_tokenizer
        bpe.pre_tokenizer = None
        bpe.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    return PreTrainedTokenizerFast(tokenizer_object=bpe, bos_token="<s>", unk_token="<unk>")


def save_backbone(folder, kind="gpt2", seed=0, words=None):
    torch.manual_seed(seed)
    AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SIZES | KINDS[kind])).save_pretrained(folder)
    (words or tokenizer()).save_pretrained(folder)
    return folder


def documents(runs=4, length=40):
    """Runs of lines of each class in turn."""
    lines = {name: iter(text.splitlines()) for name, text in TEXTS.items()}
    names = [name for run in range(runs) for name in [list(TEXTS)[run % 2]] * length]
    return [{"text": next(lines[name]), "source": name} for name in names]
