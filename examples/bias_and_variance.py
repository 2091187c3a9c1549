"""Underfitting is bias and overfitting is variance: a penalty trades one for the other."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from skevalopt.model_selection import bias_variance_curve
from skevalopt.plot import plot_bias_variance

X, y = load_diabetes(return_X_y=True)
# These rows choose a parameter, so they are validation data, not the final test set.
X_train, X_valid, y_train, y_valid = train_test_split(X, y, test_size=0.4, random_state=1)

curve = bias_variance_curve(
    make_pipeline(StandardScaler(), PolynomialFeatures(2), Ridge()),
    X_train,
    y_train,
    X_valid,
    y_valid,
    param_name="ridge__alpha",
    param_range=np.logspace(-0.5, 4, 10),
    n_rounds=30,
    random_state=0,
)
print(curve)

plot_bias_variance(curve)
plt.show()
