"""torch inside followed code. Each conversion takes a second, so one function tries many things."""

import numpy as np
import pandas as pd
import pytest

from tests.support.followed import assert_follows, blockers

pytestmark = pytest.mark.slow
ROWS = pd.DataFrame(np.random.default_rng(1).normal(size=(9, 4)), columns=list("abcd"))


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def net(torch):
    nn = torch.nn
    layers = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.3), nn.Linear(8, 3)
    return nn.Sequential(*layers).eval()


def test_operations_around_a_module(torch, net):
    mean, names = torch.tensor([0.1, 0.2, 0.3, 0.4]), np.array(["x", "y", "z"])

    @torch.inference_mode()
    def predict(rows):
        x = torch.from_numpy(rows.to_numpy(copy=True)).float().to("cpu")
        x -= mean
        x[:, 0] = 0.5
        net.eval()
        logits = net(x.unsqueeze(1).view(x.size(0), -1))
        net.train()
        shares = torch.nn.functional.softmax(logits / 2, dim=-1)
        best, place = torch.max(shares, 1)
        return {
            "best": best.cpu().numpy(),
            "name": [names[n] for n in place.tolist()],
            "top": shares.topk(2).indices.numpy(),
            "own": shares[torch.arange(len(rows)), place].numpy(),
            "flag": (logits[:, :1].sigmoid().squeeze() > 0.5).long().numpy(),
            "mean": np.asarray(torch.stack([logits, -logits * 2]).mean(dim=0)),
        }

    assert_follows(predict, ROWS)


def test_an_index_outside_an_embedding_raises_in_the_chosen_rows_only(torch):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = torch.nn.Embedding(4, 2), torch.nn.Linear(6, 2)

        def encode(self, ids, numbers):
            return torch.cat([self.table(ids), numbers], 1)

        def forward(self, ids, numbers):
            return {"score": self.head(self.encode(ids, numbers))}

    net = Net()

    def predict(rows):
        result, chosen = np.zeros(len(rows)), (rows["id"] != 9).to_numpy()
        ids = torch.LongTensor(rows["id"][chosen].tolist())
        x = torch.tensor(rows.loc[chosen, list("abcd")].values, dtype=torch.float32)
        with torch.no_grad():
            score = net(ids, numbers=x)["score"][:, 1] + net.encode(ids, x).sum(1)
        result[chosen] = score.numpy()
        return result

    rows = ROWS.assign(id=[0, 1, 2, 3, 4, -1, 9, 100, 2])
    assert assert_follows(predict, rows, rtol=1e-5) == [0, 1, 2, 3, 6, 8]


@pytest.mark.parametrize("form", ["script", "program"])
def test_a_saved_form_of_a_module(torch, net, form):
    if form == "script":
        saved = torch.jit.script(net).forward
    else:
        sizes = ({0: torch.export.Dim.AUTO},)
        saved = torch.export.export(net, (torch.ones(2, 4),), dynamic_shapes=sizes).module()
    assert_follows(lambda rows: saved(torch.Tensor(rows.values)).exp().detach().numpy(), ROWS)


def test_a_module_called_for_each_row(torch, net):
    def predict(rows):
        found = []
        for row in rows.values:
            logits = net(torch.FloatTensor(row).unsqueeze(0))
            shares = logits.softmax(1).squeeze()
            place = shares.argmax().item()
            found.append({"label": "xyz"[place], "share": float(shares[place].detach())})
        return found

    assert_follows(predict, ROWS, rtol=1e-5)


def test_the_ways_to_take_rows_in_chunks(torch, net):
    data = torch.utils.data

    class Own(data.Dataset):
        def __init__(self, rows):
            self.values = rows.values

        def __len__(self):
            return len(self.values)

        def __getitem__(self, place):
            return torch.tensor(self.values[place], dtype=torch.float32), 0

    @torch.no_grad()
    def predict(rows):
        x, first, second, third = torch.Tensor(rows.values), [], [], []
        for (batch,) in data.DataLoader(data.TensorDataset(x), batch_size=4, shuffle=False):
            first.append(net(batch))
        for batch, _ in data.DataLoader(Own(rows), 2):
            second.extend(net(batch).argmax(1).numpy())
        for start in range(0, len(x), 4):
            third.append(net(x[start : start + 4]).numpy())
        each = torch.stack([net(row[None])[0] for row in x])
        return [torch.cat(first).numpy(), np.array(second), np.vstack(third), each.numpy()]

    assert_follows(predict, ROWS)


def test_images(torch):
    nn = torch.nn
    net = nn.Sequential(nn.Conv2d(3, 2, 3, 4), nn.AdaptiveAvgPool2d(1), nn.Flatten())

    def predict(images):
        scaled = images.reshape(-1, 64, 64, 3).astype(np.float32) / 255
        x = torch.from_numpy(scaled).permute(0, 3, 1, 2)
        return net(x).detach().numpy()

    assert_follows(predict, np.random.default_rng(0).integers(0, 256, (3, 64 * 64 * 3), np.uint8))


def test_what_depends_on_other_rows_or_on_chance_is_refused(torch, net):
    def refusal(module):
        found = blockers(lambda rows: module(torch.Tensor(rows.values)).detach().numpy(), ROWS)
        return found[0].what

    attention = torch.nn.TransformerEncoderLayer(4, 1, 4).eval()
    assert "other rows" in refusal(attention)
    assert "other rows" in refusal(lambda x: (x - x.mean(0)).argmax(1))
    assert "other rows" in refusal(lambda x: x / x.shape[0])
    assert "other rows" in refusal(lambda x: x.softmax(0))
    assert "other rows" in refusal(lambda x: x[0])
    assert "other rows" in refusal(lambda x: x[x[:, 0] < 100])
    assert "Batch normalization in training mode" in refusal(net.train())
    assert "dropout" in refusal(torch.nn.Dropout(0.001))
    assert "chance" in refusal(lambda x: x + torch.randn_like(x))


def test_a_view_is_not_read_after_a_change_in_place(torch):
    def predict(rows):
        array = rows.to_numpy(copy=True)
        torch.from_numpy(array).mul_(2)
        return array

    assert "shares its memory" in blockers(predict, ROWS)[0].what
