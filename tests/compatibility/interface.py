"""Lists the public interface. `python tests/compatibility/interface.py` prints it."""

import dataclasses
import importlib
import inspect

PARTS = (
    "metrics",
    "scoring",
    "optim",
    "linear_model",
    "stats",
    "model_selection",
    "plot",
    "offline",
)


def bare_signature(function):
    if inspect.isclass(function) and issubclass(function, Warning):
        return ""
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(signature.replace(parameters=parameters, return_annotation=signature.empty))


def own_members(kind):
    """Yield the public fields, properties and methods that this package gives a class."""
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        if not field.name.startswith("_"):
            yield field.name
    for name in dir(kind):
        member = getattr(kind, name)
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        source = getattr(function, "__module__", None) or ""
        if source.startswith("skevalopt") and (name[0] != "_" or name == "__add__"):
            yield name + (bare_signature(member) if callable(member) else "")


def public_interface():
    lines = []
    for path in ("skevalopt", *(f"skevalopt.{part}" for part in PARTS)):
        module = importlib.import_module(path)
        for name in sorted(module.__all__):
            if name not in vars(module) and path != "skevalopt":
                continue  # scikit-learn's own, which changes with its version.
            member = getattr(module, name)
            lines.append(f"{path}.{name}{bare_signature(member)}")
            if inspect.isclass(member):
                lines += [f"{path}.{name}.{each}" for each in own_members(member)]
    names = importlib.import_module("skevalopt.scoring").get_scorer_names()
    return lines + [f"scorer {name}" for name in names]


if __name__ == "__main__":
    print(*public_interface(), sep="\n")
