"""Tiny random backbones, saved as transformers saves real ones."""

import torch
from helpers import made_up_text
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

TEXTS = {"one": made_up_text("abcdé", 1, 300), "two": made_up_text("vwxyč", 2, 300)}
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "vocab_size": 304, "bos_token_id": 0, "eos_token_id": 0}
ATTENTION = {"num_attention_heads": 2, "max_position_embeddings": 128, "initializer_range": 0.2}
KINDS = {
    "gpt2": ATTENTION,
    "llama": ATTENTION | {"intermediate_size": 24, "num_key_value_heads": 1},
    "gemma2": ATTENTION | {"intermediate_size": 24, "num_key_value_heads": 1, "head_dim": 8, "sliding_window": 30},
    "mamba": {"state_size": 4, "initializer_range": 0.2},
}


def tokenizer():
    """300 tokens, which is fewer than the models have outputs."""
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    options = {"special_tokens": ["<s>"], "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    bpe.train_from_iterator(TEXTS.values(), trainers.BpeTrainer(vocab_size=300, show_progress=False, **options))
    return PreTrainedTokenizerFast(tokenizer_object=bpe, bos_token="<s>")


def save_backbone(folder, kind="gpt2", seed=0):
    torch.manual_seed(seed)
    AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SIZES | KINDS[kind])).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def documents(runs=4, length=40):
    """Runs of lines of each class in turn."""
    lines = {name: iter(text.splitlines()) for name, text in TEXTS.items()}
    names = [name for run in range(runs) for name in [list(TEXTS)[run % 2]] * length]
    return [{"text": next(lines[name]), "source": name} for name in names]
