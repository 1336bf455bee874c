"""The zoo's torch architectures with guards, masks, whole numbers or a free length."""

import torch
from torch import nn
from torch.nn import functional


class Ratios(nn.Module):
    """Columns: clicks, views, and the amounts spent in four departments."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(15, 2)

    def forward(self, x):
        x = torch.nan_to_num(x, 0.0, 1e4, -1e4)
        clicks, views, spent = x[:, :1], x[:, 1:2], x[:, 2:]
        rate = torch.where(views > 0, clicks / views, 0.0).clamp(0, 1)
        shares = spent / (spent.sum(1, keepdim=True) + 1e-8)
        centred = spent - spent.mean(1, keepdim=True)
        scores = centred / (centred.square().mean(1, keepdim=True) + 1e-5).sqrt()
        lift = functional.logsigmoid(clicks - views / 10)
        capped = (clicks >= views).float()
        parts = [rate, shares, scores, functional.normalize(spent), lift, capped]
        return self.head(torch.cat(parts, 1))


class MaskedPooling(nn.Module):
    """The mean and the maximum over a text's tokens, of which 0 is padding."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(50, 4), nn.Linear(8, 3)

    def forward(self, ids):
        vectors, present = self.embed(ids), (ids != 0).unsqueeze(-1)
        mean = (vectors * present).sum(1) / present.sum(1).clamp(min=1)
        peak = vectors.masked_fill(~present, -1e9).amax(1)
        peak = torch.where(present.any(1), peak, 0.0)
        return self.head(torch.cat([mean, peak], 1)).log_softmax(1)


class MaskedAttention(nn.Module):
    """A query attends to those of six events that lie within their row's length."""

    def __init__(self):
        super().__init__()
        self.keys, self.norm, self.head = nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 2)

    def forward(self, query, events, length):
        present = (torch.arange(6) < length)[:, None, None]
        query, events = query[:, None, None], events[:, None]
        mixed = functional.scaled_dot_product_attention(query, self.keys(events), events, present)
        return self.head(self.norm(query + mixed).flatten(1))


class HashedIds(nn.Module):
    """Columns: a user's id and an item's. Rare items share the last row of their table."""

    def __init__(self):
        super().__init__()
        self.users, self.pairs = nn.Embedding(211, 3), nn.Embedding(97, 3)
        self.items, self.shards = nn.Embedding(5000, 3), nn.Embedding(16, 3)

    def forward(self, ids):
        user, item = ids[:, 0], ids[:, 1]
        crossed = self.users(user % 211) * self.pairs((user * 31 + item) % 97)
        return crossed + self.items(item.clamp(0, 4999)) + self.shards(user // 1000 % 16)


class Buckets(nn.Module):
    """Columns: an age, a price, a rating and a balance."""

    def __init__(self):
        super().__init__()
        self.decades, self.bands, self.head = (
            nn.Embedding(10, 2),
            nn.Embedding(5, 2),
            nn.Linear(9, 2),
        )
        self.register_buffer("bounds", torch.tensor([9.99, 25.0, 60.0, 250.0]))

    def forward(self, x):
        age, price, rating, balance = x.unbind(1)
        decade = self.decades((age / 10).clamp(0, 9).long())
        band = self.bands((price[:, None] > self.bounds).sum(1))
        steps = [rating.round(), (balance / 50).trunc(), (price / 20).ceil(), balance % 25]
        flag = (age >= 65) | (balance < -500)
        return self.head(torch.cat([decade, band, torch.stack([*steps, flag.float()], 1)], 1))


class Signal(nn.Module):
    """Filters a signal of any length."""

    def __init__(self):
        super().__init__()
        self.smooth = nn.Conv1d(2, 4, 3, padding=1, padding_mode="replicate")
        self.down, self.head = nn.Conv1d(4, 4, 3, 2, 1), nn.Linear(8, 2)

    def forward(self, x):
        fine = functional.leaky_relu(self.smooth(x), 0.1)
        coarse = functional.avg_pool1d(self.down(fine), 3, 1, 1, count_include_pad=False)
        coarse = functional.max_pool1d(functional.hardswish(coarse), 3, 2, 1)
        joined = functional.interpolate(coarse, scale_factor=1.5)
        return functional.softplus(self.head(torch.cat([joined.mean(2), fine.logsumexp(2)], 1)))
