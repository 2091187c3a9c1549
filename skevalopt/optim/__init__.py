"""Update rules of gradient descent, for the linear models or for any array of parameters."""

from skevalopt.optim._rules import SGD, Adadelta, Adagrad, Adam, Momentum, RMSprop
from skevalopt.optim._update_rule import RuleState, UpdateRule

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "Momentum", "RMSprop", "RuleState", "UpdateRule"]
