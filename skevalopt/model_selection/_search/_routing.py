"""Which of a call's further arguments go to the estimator, and which to the splitter."""

from collections.abc import Mapping
from typing import Any

from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing


def router_of(owner: str, estimator: Any, scorer: Any, cv: Any) -> MetadataRouter:
    """Return what the parts request under metadata routing. A `scorer` of None requests nothing."""
    router = MetadataRouter(owner=owner)
    for name, part, callers, callee in [
        ("estimator", estimator, ["fit"], "fit"),
        ("scorer", scorer, ["score", "fit"], "score"),
        ("splitter", cv, ["fit"], "split"),
    ]:
        mapping = MethodMapping()
        for caller in callers:
            mapping.add(caller=caller, callee=callee)
        router.add(method_mapping=mapping, **{name: part})
    return router


def routed(router: Any, params: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the arguments that the estimator and the splitter request."""
    found = process_routing(router, "fit", **params)
    return dict(found["estimator"]["fit"]), dict(found["splitter"]["split"])
