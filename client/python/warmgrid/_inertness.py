"""Whether one unpickled function may serve every task: no call can leave anything in it for the next."""
import dis
import sys
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

_FIXED = (type(None), bool, int, float, complex, str, bytes, range, ModuleType)
_REBINDING = {"STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF", "DELETE_DEREF", "STORE_ATTR"}


def _rebinds(code: CodeType) -> bool:
    return (any(step.opname in _REBINDING for step in dis.get_instructions(code))
            or any(isinstance(inner, CodeType) and _rebinds(inner) for inner in code.co_consts))


def is_inert(value: Any, depth: int = 4) -> bool:
    """In doubt, it is not. What an imported module holds lives on anyway."""
    if type(value) in _FIXED:
        return True
    if isinstance(value, BuiltinFunctionType):
        return value.__self__ is None or isinstance(value.__self__, ModuleType)
    if depth == 0 or type(value) not in (tuple, FunctionType):
        return False
    if isinstance(value, FunctionType):
        if value.__globals__ is getattr(sys.modules.get(value.__module__), "__dict__", None):
            return True
        if _rebinds(value.__code__) or value.__dict__:
            return False
        value = (*(held for name, held in value.__globals__.items() if name != "__builtins__"),
                 *(cell.cell_contents for cell in value.__closure__ or () if not repr(cell).endswith(": empty>")),
                 *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
    return all(is_inert(held, depth - 1) for held in value)
