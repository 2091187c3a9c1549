"""Fails if a module imports from inside another part, rather than through its ``__init__``."""

import sys

import grimp

# The modules of these two are their interface, and have public names.
FOUNDATIONS = "skevalopt._base", "skevalopt._kernels"

graph = grimp.build_graph("skevalopt", cache_dir=None)
faults = [
    f"{importer} imports {module}; import it from {part}."
    for module in sorted(graph.modules)
    if (part := module.rpartition(".")[0]) and not part.startswith(FOUNDATIONS)
    for importer in sorted(graph.find_modules_that_directly_import(module))
    if not f"{importer}.".startswith(f"{part}.")
]
sys.exit("\n".join(faults) or None)
