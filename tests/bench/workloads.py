"""Usage: workloads.py KIND SEED. Programs of several kinds, which fits.py records.

The seed chooses the model's size and the batches' shapes, so each gives another trace.
"""

import random
import sys
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from transformer import Layer

STEPS = 30
dice = random.Random()


def train(model: nn.Module, loss_of: Callable[[], Tensor], batches_a_step: int = 1) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), fused=dice.choice((True, None)))
    for _ in range(STEPS):
        for _ in range(batches_a_step):
            with torch.autocast("cuda", torch.bfloat16):
                loss = loss_of()
            loss.backward()
        with torch.device("cpu"):  # for its count of steps
            optimizer.step()
        optimizer.zero_grad()


class LanguageModel(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (512, 768, 1024, 1536)) -> None:
        super().__init__()
        self.width = dice.choice(widths)
        self.embedding = nn.Embedding(dice.choice((8192, 32_000, 50_304)), self.width)
        self.layers = nn.ModuleList(Layer(self.width) for _ in range(dice.randint(6, 16)))
        self.most_sequences = dice.choice((8, 16, 32))

    def loss(self, apply: Callable[[nn.Module, Tensor], Tensor], longest: int = 1024) -> Tensor:
        shape = dice.randint(2, self.most_sequences), dice.randint(longest // 8, longest)
        tokens = torch.zeros(shape, dtype=torch.long)
        x = self.embedding(tokens)
        for layer in self.layers:
            x = apply(layer, x)
        logits = functional.linear(x, self.embedding.weight)
        return functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())


def recomputation() -> None:
    model = LanguageModel()
    train(model, lambda: model.loss(lambda layer, x: checkpoint(layer, x, use_reentrant=False)))


def accumulation() -> None:
    model = LanguageModel()
    train(model, lambda: model.loss(nn.Module.__call__), batches_a_step=3)


def offloading() -> None:
    """What the backward pass needs leaves the GPU, and comes back. No byte is really copied."""
    model = LanguageModel()

    def loss() -> Tensor:
        with torch.autograd.graph.saved_tensors_hooks(
            lambda saved: (saved.to("meta"), saved.device),
            lambda away: torch.empty_like(away[0], device=away[1]),
        ):
            return model.loss(nn.Module.__call__)

    train(model, loss)


def experts() -> None:
    """Each layer deals its tokens out unevenly to four more feed-forward networks."""
    model = LanguageModel(widths=(384, 512, 768))
    for layer in model.layers:
        layer.experts = nn.ModuleList(Layer(model.width).feed_forward for _ in range(4))

    def apply(layer: nn.Module, x: Tensor) -> Tensor:
        tokens = layer(x).flatten(0, 1)
        shares = tokens.tensor_split(sorted(dice.sample(range(1, len(tokens)), 3)))
        parts = [each(share.clone()) for each, share in zip(layer.experts, shares, strict=True)]
        return torch.cat(parts).view_as(x)

    train(model, lambda: model.loss(apply))


@torch.inference_mode()
def generation() -> None:
    """Every layer's keys and values are made anew, a little longer, for each stretch of tokens."""
    model = LanguageModel(widths=(1024, 2048, 3072)).bfloat16()
    for _ in range(STEPS // 5):
        sequences = dice.randint(4, 2 * model.most_sequences)
        cache = [torch.empty(sequences, 0, model.width).bfloat16()] * (2 * len(model.layers))
        for length in [dice.randint(64, 1024), *[16] * dice.randint(10, 60)]:
            x = model.embedding(torch.zeros(sequences, length, dtype=torch.long))
            for index, layer in enumerate(model.layers):
                query, *new = layer.project_in(layer.norm(x)).chunk(3, dim=-1)
                for place, part in enumerate(new, start=2 * index):
                    cache[place] = torch.cat([cache[place], part], dim=1)
                mixed = (query @ cache[2 * index].mT).softmax(dim=-1) @ cache[2 * index + 1]
                x = x + layer.feed_forward(x + layer.project_out(mixed))
            functional.linear(x[:, -1], model.embedding.weight).argmax(dim=-1)


def volumes() -> None:
    """A U-Net of 3D convolutions, on patches of changing size."""
    base, batch = dice.choice((16, 24, 32)), dice.randint(1, 4)
    widths = [base << level for level in range(4)]

    def stages(ins: list[int], outs: list[int]) -> Iterator[nn.Module]:
        for into, out in zip(ins, outs, strict=True):
            yield nn.Sequential(
                *(nn.Conv3d(into, out, 3, padding=1), nn.GroupNorm(4, out), nn.ReLU()),
                *(nn.Conv3d(out, out, 3, padding=1), nn.GroupNorm(4, out), nn.ReLU()),
            )

    down = nn.ModuleList(stages([1, *widths[:-1]], widths))
    up = nn.ModuleList(stages([3 * each for each in widths[-2::-1]], widths[-2::-1]))

    def loss() -> Tensor:
        x = torch.empty(batch, 1, *(8 * dice.randint(6, 14) for _ in range(3)))
        skipped = [down[0](x)]
        for stage in down[1:]:
            skipped.append(stage(functional.max_pool3d(skipped[-1], 2)))
        x = skipped.pop()
        for stage in up:
            x = stage(torch.cat([functional.interpolate(x, scale_factor=2), skipped.pop()], dim=1))
        return x.square().mean()

    train(nn.ModuleList([down, up]), loss)


if __name__ == "__main__":
    kind, seed = sys.argv[1:]
    dice.seed(f"{kind} {seed}")
    torch.backends.cudnn.enabled = False
    with torch.device("cuda"):
        globals()[kind]()
