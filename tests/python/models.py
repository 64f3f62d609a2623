"""Hugging Face models for the tests: tiny and random, or with `make test-models` the real ones."""

import os

import torch
import transformers as hf

REAL = bool(os.environ.get("TEST_REAL_MODELS"))
_LAYERS = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 300}
MODELS = {
    "gpt2": (hf.AutoModelForCausalLM, "openai-community/gpt2", lambda: hf.GPT2Config(**_LAYERS)),
    "llama": (
        hf.AutoModelForCausalLM,
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        lambda: hf.LlamaConfig(**_LAYERS, intermediate_size=96, tie_word_embeddings=True),
    ),
    "bert": (
        hf.AutoModelForMaskedLM,
        "google-bert/bert-base-uncased",
        lambda: hf.BertConfig(**_LAYERS, intermediate_size=96),
    ),
    "resnet": (
        hf.AutoModelForImageClassification,
        "microsoft/resnet-50",
        lambda: hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1]),
    ),
}


def save_tiny(kind, folder, seed=0, **saving):
    torch.manual_seed(seed)
    model_class, _, config = MODELS[kind]
    model_class.from_config(config()).save_pretrained(folder, **saving)
    return folder


def source_of(kind, folder):
    """The model's class, and its name or path."""
    model_class, name, _ = MODELS[kind]
    return model_class, name if REAL else save_tiny(kind, folder / kind)


def logits(model, batch):
    random = torch.Generator().manual_seed(1)
    if model.main_input_name == "pixel_values":
        inputs = torch.randn(batch, 3, 64, 64, generator=random).to(model.dtype)
    else:
        inputs = torch.randint(3, 300, (batch, 12 if batch > 1 else 1), generator=random)
    return model(inputs.to(model.device)).logits
