"""Makes public classes pickle under their public names."""

import sys
from typing import Any


class _DefiningModule(str):
    """The name of the module that defines a class. In a pickle it becomes the public package's.

    Assigning the package's name to `__module__` would do that too, but `inspect.getsource`,
    `typing.get_type_hints` and the kernels' digests would then look in the wrong file.
    """

    package: str

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self.package,)


def pickle_publicly(package: str) -> None:
    """Make pickles say `package.Name` for each class in the package's `__all__`."""
    module = sys.modules[package]
    for value in map(vars(module).get, module.__all__):
        if isinstance(value, type):
            name, line = _DefiningModule(value.__module__), vars(value).get("__firstlineno__")
            name.package = package
            value.__module__ = name
            if line:  # Python 3.13 finds the source by this, and drops it with the old module.
                setattr(value, "__firstlineno__", line)  # noqa: B010
