"""How a class declares the state that a model file or a pickle holds.

A dataclass stores its fields. Any other class stores its constructor's arguments, and the
attributes that it annotates with a name that ends in an underscore. Rules in `Annotated` say what a
value must be like, and `_storage/validation.py` checks them whenever a file is written or read::

    coef: Annotated[Array, Floats("n_centers", "k")]

A named size is bound where it first occurs. It then holds for the later fields of that instance,
and for all parts that those hold.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from inspect import get_annotations
from typing import Any, ClassVar, NoReturn, SupportsIndex

import numpy as np

import eigenfit
from eigenfit._storage import registry

Fields = dict[str, Any]
#: The named sizes that are bound so far, and whatever else `Gives` has added.
Sizes = dict[str, Any]
#: A number, a name, a sum of both such as "n_ramps + 1", or None for any length.
Dimension = int | str | None
Rule = Callable[[Any, Sizes], Any]
#: A field's name, a value from it, and the sizes that this value has to fit.
Part = tuple[str, Any, Sizes]


class Stored:
    """Base of every class that a model holds."""

    _stored_as = ""  # The name in the registry. A user's subclass inherits it.
    _caches: ClassVar[set[str]] = set()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if registry.MODULES.get(cls.__qualname__) == cls.__module__:
            cls._stored_as = cls.__qualname__
        # A cached property is no state, unless a class declares a field of its name.
        members = [item for base in cls.__mro__ for item in vars(base).items()]
        cached = {name for name, value in members if isinstance(value, cached_property)}
        cls._caches = cached.difference(*map(get_annotations, cls.__mro__))

    def _check_state(self, sizes: Sizes) -> None:
        """`require` what rules on single fields cannot say, once those have passed.

        The validator calls the method of every base class too, so it needs no call of `super`.
        """

    def _dependent_parts(self, sizes: Sizes) -> Iterable[Part]:
        """Parts that are declared as `Any`, because they have sizes of their own to fit."""
        return ()

    def _for_file(self) -> Fields:
        """The attributes, of which a model file takes the declared ones."""
        return vars(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if name := vars(type(self)).get("_stored_as"):
            return eigenfit._new_instance, (name,), self.__getstate__()
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> Fields:
        state = {**vars(self), "__format__": registry.FORMAT}
        for name in self._caches:
            state.pop(name, None)
        return state

    def __setstate__(self, state: Fields) -> None:
        fields = dict(state)
        if (format := fields.pop("__format__", 1)) != registry.FORMAT:
            # Migrations build today's classes, so they lie above this module.
            import_module("eigenfit._storage.migrations").migrate(self, fields, format)
        vars(self).update(fields)


@dataclass
class NotKept(Stored):
    """Stands for a part that a stored model lacks. It is false, and any use raises its message."""

    message: str

    def __bool__(self) -> bool:
        return False

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError(self.message)

    def __iter__(self) -> NoReturn:
        raise ValueError(self.message)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "message":
            raise AttributeError(name)
        raise ValueError(self.message)


def require(condition: Any, name: str) -> None:
    if not condition:
        raise ValueError(f"{name} does not fit the rest of the model")


class Shape:
    """An array of this shape and, if it is given, of this type."""

    def __init__(self, *shape: Dimension, dtype: Any = np.generic) -> None:
        self.shape, self.dtype = shape, dtype

    def __call__(self, value: Any, sizes: Sizes) -> bool:
        return (
            isinstance(value, np.ndarray)
            and issubclass(value.dtype.type, self.dtype)
            and value.ndim == len(self.shape)
            and all(Size(each)(n, sizes) for each, n in zip(self.shape, value.shape, strict=True))
        )


class Integers(Shape):
    def __init__(self, *shape: Dimension) -> None:
        super().__init__(*shape, dtype=np.signedinteger)


class Floats(Shape):
    def __init__(self, *shape: Dimension, finite: bool = True) -> None:
        super().__init__(*shape, dtype=(np.float32, np.float64))
        self.finite = finite

    def __call__(self, value: Any, sizes: Sizes) -> bool:
        return super().__call__(value, sizes) and (not self.finite or np.isfinite(value).all())


@dataclass(frozen=True)
class Size:
    """A count, or the length of a list, that equals this dimension."""

    dimension: Dimension

    def __call__(self, value: Any, sizes: Sizes) -> bool:
        length = len(value) if isinstance(value, list | tuple) else value
        if isinstance(self.dimension, str) and self.dimension.isidentifier():
            sizes.setdefault(self.dimension, length)
        return self.dimension is None or length == _evaluate(self.dimension, sizes)


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """A number, or each entry of an array, within these limits. They may be named sizes."""

    at_least: float | str | None = None
    above: float | str | None = None
    at_most: float | str | None = None
    below: float | str | None = None

    def __call__(self, value: Any, sizes: Sizes) -> bool:
        limits = self.at_least, self.above, self.at_most, self.below
        tests = np.greater_equal, np.greater, np.less_equal, np.less
        return all(
            limit is None or np.all(test(value, np.float64(_evaluate(limit, sizes))))
            for test, limit in zip(tests, limits, strict=True)
        )


@dataclass(frozen=True)
class Where:
    """A value for which this function is true."""

    condition: Callable[[Any], Any]

    def __call__(self, value: Any, sizes: Sizes) -> bool:
        return bool(self.condition(value))


@dataclass(frozen=True)
class Each:
    """An array of objects that are all of this type."""

    kind: type

    def __call__(self, value: Any, sizes: Sizes) -> bool:
        return all(isinstance(item, self.kind) for item in value)


class Entries:
    """A dict that has these keys, each with a value that follows its rules."""

    def __init__(self, **rules: list[Rule]) -> None:
        self.rules = rules

    def __call__(self, value: Mapping[str, Any], sizes: Sizes) -> bool:
        return all(
            key in value and all(rule(value[key], sizes) for rule in rules)
            for key, rules in self.rules.items()
        )


class Gives:
    """Binds each name to what its function makes of the value."""

    def __init__(self, **functions: Callable[[Any], Any]) -> None:
        self.functions = functions

    def __call__(self, value: Any, sizes: Sizes) -> bool:
        sizes.update({name: function(value) for name, function in self.functions.items()})
        return True


#: Marks an attribute that need not be set, though its class has no default for it.
MAY_BE_UNSET = Where(lambda _: True)
POSITIVE, NOT_NEGATIVE, SHARE = Bounds(above=0), Bounds(at_least=0), Bounds(at_least=0, at_most=1)
NOT_EMPTY = Where(len)
INCREASING = Where(lambda values: (values[1:] > values[:-1]).all())
SORTED = Where(lambda values: (values[1:] >= values[:-1]).all())
SUMS_TO_ONE = Where(lambda values: abs(values.sum() - 1) < 1e-9)


def _evaluate(dimension: float | str, sizes: Sizes) -> float:
    if not isinstance(dimension, str):
        return dimension
    return sum(int(term) if term.isdigit() else sizes[term] for term in dimension.split(" + "))
