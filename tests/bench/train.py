"""Usage: train.py 30M|0.5B STEPS. Trains a GPT on batches of changing shape. Prints its peaks."""

import json
import random
import sys
import time

import torch
from torch import nn
from transformer import Layer

# Layers, width and vocabulary.
layers, width, words = {"30M": (6, 384, 50_304), "0.5B": (24, 1216, 50_304)}[sys.argv[1]]

with torch.device("cuda"):
    embedding = nn.Embedding(words, width)
    blocks = nn.Sequential(*(Layer(width) for _ in range(layers)))
parameters = [*embedding.parameters(), *blocks.parameters()]
optimizer = torch.optim.AdamW(parameters, fused=True)

shapes = random.Random(0)
for _ in range(int(sys.argv[2])):
    shape = shapes.randint(4, 16), shapes.randint(128, 1024)
    tokens = torch.zeros(shape, dtype=torch.long, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        logits = nn.functional.linear(blocks(embedding(tokens)), embedding.weight)
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
    del logits
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()

torch.cuda.synchronize()
ended_at = time.monotonic()
statistics = torch.cuda.memory_stats()
peaks = {
    "ended_at": ended_at,
    "parameters": sum(parameter.numel() for parameter in parameters),
    "live": statistics["requested_bytes.all.peak"],
    "held": statistics["reserved_bytes.all.peak"],
}
print(json.dumps(peaks))
