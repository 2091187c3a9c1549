"""Fast, scikit-learn-compatible evaluation, selection and optimisation of models."""

from skevalopt._base.config import config_context, get_config, set_config

__all__ = ["config_context", "get_config", "set_config"]
