"""Trains a small language model on batches of varying length. It knows nothing of gpufence."""

import random

import torch
from torch import nn

VOCABULARY, WIDTH, BATCH, STEPS = 32_000, 768, 8, 100

random.seed(0)
layer = nn.TransformerEncoderLayer(WIDTH, nhead=12, batch_first=True, device="cuda")
model = nn.Sequential(
    nn.Embedding(VOCABULARY, WIDTH, device="cuda"),
    nn.TransformerEncoder(layer, num_layers=4),
    nn.Linear(WIDTH, VOCABULARY, device="cuda"),
)
optimizer = torch.optim.AdamW(model.parameters())

for _ in range(STEPS):
    tokens = torch.randint(VOCABULARY, (BATCH, random.randint(32, 384)), device="cuda")
    loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()

print(
    f"trained for {STEPS} steps; tensors took at most {torch.cuda.max_memory_allocated() >> 20}Mi"
)
