"""Records: instances of our classes in compiled launchers, with their properties and methods."""

from collections.abc import Callable, Sequence
from functools import wraps
from inspect import isfunction
from typing import Any

from numba import types
from numba.extending import (
    intrinsic,
    make_attribute_wrapper,
    models,
    overload,
    overload_attribute,
    overload_method,
    register_model,
)

from fastelm.kernels.numba_compat import add_reference, pack_structure


class RecordType(types.Type):
    def __init__(self, python_class: type, fields: Any) -> None:
        self.python_class, self.fields = python_class, fields
        super().__init__(f"{python_class.__name__}({fields})")


@register_model(RecordType)
class RecordModel(models.StructModel):
    def __init__(self, manager: Any, record_type: RecordType) -> None:
        super().__init__(manager, record_type, [("fields", record_type.fields)])


make_attribute_wrapper(RecordType, "fields", "fields")


def register_record[T](python_class: type[T], field_names: Sequence[str]) -> Callable[..., T]:
    """Return a constructor of `python_class` that both Python and compiled code can call.

    Its arguments are the fields. Each property or method is compiled on first use.
    """

    def select(implementation: Any) -> Any:
        @wraps(implementation)  # Numba binds a method's arguments by this signature
        def get_implementation(record: RecordType, *_: Any) -> Any:
            return implementation if record.python_class is python_class else None

        return get_implementation

    for index, name in enumerate(field_names):
        overload_attribute(RecordType, name, strict=False)(select(define_field_getter(index)))
    for name, member in vars(python_class).items():
        if isinstance(member, property):
            overload_attribute(RecordType, name, strict=False)(select(member.fget))
        elif isfunction(member) and not name.startswith("_"):
            overload_method(RecordType, name, strict=False)(select(member))

    @intrinsic
    def wrap_fields(_: Any, fields: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return pack_structure(builder, [add_reference(context, builder, fields, values[0])])

        return RecordType(python_class, types.Tuple(fields.types))(fields), generate

    def construct(*fields: Any) -> T:
        return python_class(*fields)

    overload(construct)(lambda *fields: lambda *fields: wrap_fields(fields))
    return construct


def define_field_getter(index: int) -> Callable[[Any], Any]:
    return lambda record: record.fields[index]
