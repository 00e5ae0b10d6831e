"""A tiny OWL-ViT with random weights, saved as the real one is."""

import json
from string import ascii_lowercase

import torch
from transformers import OwlViTConfig, OwlViTForObjectDetection


def save_tiny_owl(folder):
    tokens = [*ascii_lowercase, *(f"{letter}</w>" for letter in ascii_lowercase)]
    tokens += ["<|startoftext|>", "<|endoftext|>"]
    layers = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    ids = {"vocab_size": len(tokens), "bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
    config = OwlViTConfig(
        text_config=layers | ids | {"max_position_embeddings": 24},
        vision_config=layers | {"image_size": 64, "patch_size": 8},
        projection_dim=16,
    )
    torch.manual_seed(0)
    model = OwlViTForObjectDetection(config)
    for parameter in model.box_head.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    model.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "CLIPTokenizer"}))
    return folder
