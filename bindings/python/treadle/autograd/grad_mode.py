"""Switches that hold for the current thread, as context managers and as decorators."""

import functools
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from .._C import autograd as _native

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Switch:
    def __init__(self, value: Any) -> None:
        self._value = value
        self._before: list[Any] = []

    def _exchange(self, value: Any) -> Any:
        return _native.exchange_grad_enabled(bool(value))

    def __enter__(self) -> None:
        self._before.append(self._exchange(self._value))

    def __exit__(self, *exception: object) -> None:
        self._exchange(self._before.pop())

    def __call__(self, function: _Function) -> _Function:
        import inspect  # slow to import

        def call(target: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            before = self._exchange(self._value)
            try:
                return target(*args, **kwargs)
            finally:
                self._exchange(before)

        def run(*args: Any, **kwargs: Any) -> Any:
            return call(function, *args, **kwargs)

        def resume(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            """The switch holds while the generator runs, and not while its caller does."""
            generator = function(*args, **kwargs)
            step, message = generator.send, None
            while True:
                try:
                    item = call(step, message)
                except StopIteration as stop:
                    return stop.value
                try:
                    step, message = generator.send, (yield item)
                except BaseException as error:
                    step, message = generator.throw, error

        return cast(
            _Function, functools.wraps(function)(resume if inspect.isgeneratorfunction(function) else run)
        )


class _BareSwitch(_Switch):
    """Also decorates without parentheses, as in `@no_grad`."""

    def __new__(cls, mode: Any = None) -> Any:
        return cls()(mode) if callable(mode) else super().__new__(cls)


class _EagerSwitch(_Switch):
    """Takes effect at once, so that it also works as a plain call."""

    def __init__(self, mode: bool) -> None:
        super().__init__(mode)
        self._original = self._exchange(self._value)

    def __enter__(self) -> None:
        self._exchange(self._value)

    def __exit__(self, *exception: object) -> None:
        self._exchange(self._original)

    def __call__(self, function: _Function) -> _Function:
        self._exchange(self._original)
        return super().__call__(function)


class no_grad(_BareSwitch):
    """Ops record no gradients."""

    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(_BareSwitch):
    def __init__(self) -> None:
        super().__init__(True)


class inference_mode(_BareSwitch):
    """The same as no_grad."""

    def __init__(self, mode: bool = True) -> None:
        super().__init__(not mode)


class set_grad_enabled(_EagerSwitch):
    pass


class detect_anomaly(_Switch):
    """The op that makes the first NaN, forwards or backwards, raises an error with its name."""

    def _exchange(self, value: Any) -> Any:
        return _native.exchange_anomaly_enabled(bool(value))

    def __init__(self) -> None:
        super().__init__(True)


class set_detect_anomaly(_EagerSwitch):
    def _exchange(self, value: Any) -> Any:
        return _native.exchange_anomaly_enabled(bool(value))
