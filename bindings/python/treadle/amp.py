"""Mixed precision."""

from . import _C
from ._C import dtypes
from .autograd.grad_mode import _Switch


class autocast(_Switch):
    """On that kind of device, products run in `dtype`, and ops that need the range in float32.

    The default is bfloat16 on the CPU and float16 on the GPU. Casts are never cached.
    """

    def __init__(
        self,
        device_type: str,
        dtype: _C.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self._device = _C.device(device_type)
        if enabled and dtype not in (None, dtypes.bfloat16, dtypes.float16):
            raise ValueError(f"autocast: the dtype must be bfloat16 or float16, not {dtype}")
        super().__init__((dtype or get_autocast_dtype(device_type)) if enabled else None)

    def _exchange(self, value: _C.dtype | None) -> _C.dtype | None:
        return _C.autograd.exchange_autocast(self._device, value)


def _in_force(device_type: str) -> _C.dtype | None:
    dtype = _C.autograd.exchange_autocast(device_type, None)
    _C.autograd.exchange_autocast(device_type, dtype)
    return dtype


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return _in_force(device_type) is not None


def get_autocast_dtype(device_type: str) -> _C.dtype:
    return _in_force(device_type) or (dtypes.bfloat16 if device_type == "cpu" else dtypes.float16)
