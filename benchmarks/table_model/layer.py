"""The table and the layer that reads it, in PyTorch, for a model with one residual stream."""

from collections.abc import Sequence

import gguf
import numpy as np
import torch
from torch.nn.functional import pad, relu, rms_norm

from engraft.llama.table import Table

ROW_WIDTH, ROW_TYPE = 32, gguf.GGMLQuantizationType.Q4_0  # one block of that type
ROW_NORM, TAPS, DILATION = 0.1, 4, 3  # as in Qwen3.8-Flash-Next
_MULTIPLIERS = (23_703_573_157_769, 20_109_073_645_365, 8_052_911_324_071)  # odd, and a token's product fits 63 bits
_DISTINCT = 262_139  # untrained rows, which repeat
_FAINTNESS = 0.1  # of what untrained rows add to each component of the stream


def addressing(width: int, rows_a_head: int, end_token: int) -> Table:
    """Return a table whose heads together are as wide as the stream. Each has the next prime number of rows."""
    heads = width // ROW_WIDTH
    sizes = [n for n in range(rows_a_head, rows_a_head + 2000) if (n % np.arange(2, int(n**0.5) + 1)).all()][:heads]
    offsets = np.cumsum([0, *sizes[:-1]]).tolist()
    return Table((_MULTIPLIERS,), tuple(sizes), tuple(offsets), heads // 2, ROW_WIDTH, end_token, cuts=True)


def untrained_rows() -> np.ndarray:
    """Return random rows as they are stored, [rows, bytes]. Row r of the table starts as r modulo their count."""
    rows = np.random.default_rng(0).standard_normal((_DISTINCT, ROW_WIDTH), np.float32) * ROW_NORM / ROW_WIDTH**0.5
    return np.asarray(gguf.quantize(rows, ROW_TYPE))


class TableLayer(torch.nn.Module):
    """Gives what `qwen4exp` adds to the stream. It holds only the rows that `texts` read, by their `numbers`."""

    def __init__(self, table: Table, texts: Sequence[Sequence[int]]) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.table, self.numbers = table, np.unique(np.concatenate([table.rows(text) for text in texts]))
        start = gguf.dequantize(untrained_rows()[self.numbers % _DISTINCT], ROW_TYPE)
        self.rows = torch.nn.Embedding.from_pretrained(torch.tensor(start), freeze=False, sparse=True)
        width, gain = table.heads * ROW_WIDTH, ROW_WIDTH**0.5 / ROW_NORM
        self.key = torch.nn.Parameter(torch.randn(width, width) * gain / width**0.5)
        self.value = torch.nn.Parameter(torch.nn.init.orthogonal_(torch.empty(width, width), gain * _FAINTNESS))
        self.norms = torch.nn.Parameter(torch.ones(3, width))  # of the key, the query and the convolution's input
        self.taps = torch.nn.Parameter(torch.randn(width, TAPS) * _FAINTNESS / 2)

    def forward(self, tokens: Sequence[int], stream: torch.Tensor) -> torch.Tensor:
        """`stream` and the result are [tokens, width]."""

        def normed(vectors: torch.Tensor, number: int) -> torch.Tensor:
            return rms_norm(vectors, vectors.shape[1:], self.norms[number], 1e-5)

        gathered = self.rows(torch.tensor(np.searchsorted(self.numbers, self.table.rows(tokens)))).flatten(1)
        match = (normed(gathered @ self.key.T, 0) * normed(stream, 1)).sum(1, keepdim=True) / stream.shape[1] ** 0.5
        gated = torch.sigmoid(match.sign() * match.abs().clamp(min=1e-6).sqrt()) * (gathered @ self.value.T)
        earlier = pad(normed(gated, 2), (0, 0, (TAPS - 1) * DILATION, 0))
        # The saved model scales its stream up so far that the SiLU here is a ReLU.
        return gated + relu(sum(earlier[tap * DILATION :][: len(tokens)] * self.taps[:, tap] for tap in range(TAPS)))
