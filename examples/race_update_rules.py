"""Race the six update rules for a fixed number of epochs, then rank them over six data sets."""

import matplotlib.pyplot as plt
from sklearn import datasets

from skevalopt.linear_model import GradientDescentClassifier, GradientDescentRegressor
from skevalopt.plot import plot_critical_difference, plot_loss_curves
from skevalopt.stats import friedman_test

RULES = ["sgd", "momentum", "adagrad", "adadelta", "rmsprop", "adam"]
exercises, body = datasets.load_linnerud(return_X_y=True)
problems = {
    "digits": (GradientDescentClassifier, datasets.load_digits(return_X_y=True)),
    "breast cancer": (GradientDescentClassifier, datasets.load_breast_cancer(return_X_y=True)),
    "wine": (GradientDescentClassifier, datasets.load_wine(return_X_y=True)),
    "iris": (GradientDescentClassifier, datasets.load_iris(return_X_y=True)),
    "diabetes": (GradientDescentRegressor, datasets.load_diabetes(return_X_y=True, scaled=False)),
    "linnerud": (GradientDescentRegressor, (exercises, body[:, 0])),
}

fits = {
    name: {
        rule: estimator(update_rule=rule, max_iter=30, tol=None, random_state=0).fit(*data)
        for rule in RULES
    }
    for name, (estimator, data) in problems.items()
}

# Losses on different data sets have different units, so only their ranks are compared.
final_losses = {rule: [fit[rule].loss_curve_[-1] for fit in fits.values()] for rule in RULES}
ranking = friedman_test(final_losses, greater_is_better=False)
print(ranking)

_, (top, bottom) = plt.subplots(2, figsize=(7, 6), height_ratios=[3, 2], layout="constrained")
plot_loss_curves(fits["digits"], ax=top).set_title("Digits")
plot_critical_difference(ranking, ax=bottom)
plt.show()
