"""Opening pickles that name a module by the place that it had in an earlier release."""

import sys


def alias_former_places(package: str, *folders: str) -> None:
    """Until 0.2.0, the modules of these imported folders lay in the package itself."""
    for name, module in list(sys.modules.items()):
        folder, _, own = name.removeprefix(f"{package}.").partition(".")
        if folder in folders and own:
            sys.modules.setdefault(f"{package}.{own}", module)
