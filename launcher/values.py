"""`Value`: a dataclass that does not change, and that is cheap to define, to make and to copy.

`@dataclass(frozen=True)` compiles six methods for each class, which was a third of a dry run, and sets each field by a
call. A Value becomes a dataclass only when its fields are asked for or it is much used, and only the type checker keeps
it frozen. It cannot be subclassed further. This module runs on nodes, which have no msgspec.
"""

from __future__ import annotations

import dataclasses
from _thread import RLock
from dataclasses import MISSING, Field
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar

#: Compiling an `__init__` pays for a class that has so many instances.
_MANY = 300
_COMPILING = RLock()

if TYPE_CHECKING:
    from dataclasses import replace as replace

    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_):
        return lambda cls: cls

    def replace(value, /, **changes):
        """As `dataclasses.replace`."""
        # One that has cached a property must not hand that on.
        if not isinstance(value, Value) or len(vars(value)) != len(value._defaults):
            return dataclasses.replace(value, **changes)
        copy = object.__new__(type(value))
        vars(copy).update(vars(value), **changes)
        return copy if len(vars(copy)) == len(value._defaults) else dataclasses.replace(value, **changes)


class _FieldsOnDemand:
    def __get__(self, value: object, cls: Any) -> Any:
        if cls is Value:
            raise AttributeError("__dataclass_fields__")
        with _COMPILING:
            if "__dataclass_fields__" not in vars(cls):
                dataclasses.dataclass(repr=False, eq=False)(cls)
        return cls.__dataclass_fields__


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Value:
    _defaults: ClassVar[dict[str, Any]]
    _with_field: ClassVar[list[str]]
    _key: ClassVar[Any]
    _made: ClassVar[int]

    def __init_subclass__(cls, eq: bool = True) -> None:
        if not eq:
            cls.__eq__, cls.__hash__ = object.__eq__, object.__hash__  # type: ignore[method-assign]
        cls._defaults = {name: vars(cls).get(name, MISSING) for name in cls.__annotations__}
        cls._with_field = [name for name, own in cls._defaults.items() if isinstance(own, Field)]
        cls._key = attrgetter(*(name for name, own in cls._defaults.items() if getattr(own, "compare", True)))
        cls._made, cls.__doc__ = 0, cls.__doc__ or cls.__name__

    def __init__(self, *args: Any, **named: Any) -> None:
        """This serves until the class is made a dataclass, which then has its own."""
        cls, given = type(self), vars(self)
        given.update(cls._defaults)
        given.update(zip(cls._defaults, args), **named)
        for name in cls._with_field:
            if isinstance(own := given[name], Field):
                given[name] = own.default_factory() if callable(own.default_factory) else own.default
        if len(given) != len(cls._defaults) or len(args) > len(given) or id(MISSING) in map(id, given.values()):
            raise TypeError(f"{cls.__name__} takes the fields {', '.join(cls._defaults)}")
        cls._made += 1
        if cls._made == _MANY:
            dataclasses.fields(cls)  # type: ignore[arg-type]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and bool(self._key(self) == self._key(other))

    def __hash__(self) -> int:
        return hash(self._key(self))

    def __repr__(self) -> str:
        shown = (field.name for field in dataclasses.fields(self) if field.repr)  # type: ignore[arg-type]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"


Value.__dataclass_fields__ = _FieldsOnDemand()  # type: ignore[attr-defined]
