"""Switches by which a framework computes float32 in less than float32: TF32 and autocast."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class MatmulPrecision:
    """torch's settings for float32 products and convolutions.

    torch keeps them twice, as older flags and by operator, and refuses to read a flag that disagrees with the
    operators' settings. Such a flag is None here.
    """

    cudnn_tf32: bool | None = False
    matmul: str | None = "highest"
    by_operator: tuple[str, ...] = ("ieee",) * 6

    @classmethod
    def current(cls) -> MatmulPrecision:
        """Return the settings in force."""
        torch, cudnn_tf32, matmul = sys.modules["torch"], None, None
        with contextlib.suppress(RuntimeError):
            cudnn_tf32 = torch.backends.cudnn.allow_tf32
        with contextlib.suppress(RuntimeError):
            matmul = torch.get_float32_matmul_precision()
        return cls(cudnn_tf32, matmul, tuple(operator.fp32_precision for operator in _operators()))

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Put these settings in force for a block."""
        before = self.current()
        self._set(flags_like=before)
        try:
            yield
        finally:
            before._set(flags_like=before)

    def _set(self, flags_like: MatmulPrecision) -> None:
        """Set only the flags that `flags_like` holds, since the others could not be put back."""
        torch = sys.modules["torch"]
        if None not in (self.cudnn_tf32, flags_like.cudnn_tf32):
            torch.backends.cudnn.allow_tf32 = self.cudnn_tf32
        if None not in (self.matmul, flags_like.matmul):
            torch.set_float32_matmul_precision(self.matmul)
        for operator, precision in zip(_operators(), self.by_operator, strict=True):
            operator.fp32_precision = precision


def _operators() -> list[Any]:
    backends = sys.modules["torch"].backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    return [backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]


def _autocast_devices() -> list[str]:
    """Return the kinds of device on which torch's autocast is on."""
    torch = sys.modules["torch"]
    kinds = {"cpu", getattr(torch.accelerator.current_accelerator(), "type", "cpu")}
    return [kind for kind in kinds if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)]


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Turn TF32 and autocast off in the frameworks that are loaded, so that float32 means float32."""
    with contextlib.ExitStack() as stack:
        if (torch := sys.modules.get("torch")) is not None:
            stack.enter_context(MatmulPrecision().applied())
            for kind in _autocast_devices():
                stack.enter_context(torch.autocast(kind, enabled=False))
        if (jax := sys.modules.get("jax")) is not None:
            stack.enter_context(jax.default_matmul_precision("highest"))
        if (paddle := sys.modules.get("paddle")) is not None:
            stack.enter_context(paddle.amp.auto_cast(enable=False))
        yield
