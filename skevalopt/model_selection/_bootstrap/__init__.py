"""Bootstrap validation."""

from skevalopt.model_selection._bootstrap._validate import BootstrapValidation, bootstrap_validate
