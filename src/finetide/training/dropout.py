"""Dropout with cheap masks on the CPU, where torch's own spends a random double on each value."""

import numpy as np
import torch
from torch import Tensor, nn

LEVELS = 2**16


class Dropout:
    """Draws 16 bits a value. It is seeded from torch, so `torch.manual_seed` decides the masks."""

    def __init__(self) -> None:
        self._bits: np.random.SFC64 | None = None

    def __call__(self, values: Tensor, stock: nn.Dropout, plus: Tensor | None = None) -> Tensor:
        """`stock(values) + plus`, in one pass over memory."""
        if not stock.training or not 0 < stock.p < 1 or values.device.type != "cpu":
            dropped: Tensor = stock(values)
            return dropped if plus is None else dropped + plus
        mask = self._mask(values, stock.p)
        return values * mask if plus is None else torch.addcmul(plus, values, mask)

    def _mask(self, like: Tensor, rate: float) -> Tensor:
        if self._bits is None:
            self._bits = np.random.SFC64(int(torch.randint(2**62, ())))
        cut = min(round(rate * LEVELS), LEVELS - 1)
        draws = self._bits.random_raw(-(-like.numel() // 4)).view(np.uint16)[: like.numel()]
        kept = torch.from_numpy((draws >= cut).view(np.uint8))
        return kept.view(like.shape).to(like.dtype).mul_(LEVELS / (LEVELS - cut))
