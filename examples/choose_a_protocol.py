"""Choose a protocol on the training data, tune, refit on all of it, and test once."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import (
    LeaveOneOut,
    RepeatedStratifiedKFold,
    StratifiedShuffleSplit,
    cross_val_score,
    train_test_split,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skevalopt.model_selection import GridSearchCV, bootstrap_validate, compare_candidates
from skevalopt.plot import plot_intervals
from skevalopt.stats import confidence_interval

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.5, stratify=y, random_state=0)
# The scaler is inside the pipeline, so each split fits it on its own training rows.
model = make_pipeline(StandardScaler(), KNeighborsClassifier())
folds = RepeatedStratifiedKFold(n_splits=10, n_repeats=2, random_state=0)

print("Accuracy by each protocol, from the training data alone")
for name, cv in {
    "hold-out": StratifiedShuffleSplit(1, test_size=0.3, random_state=0),
    "2 x 10-fold": folds,
    "leave-one-out": LeaveOneOut(),
}.items():
    scores = cross_val_score(model, X_train, y_train, cv=cv, scoring="skevalopt_accuracy")
    print(f"  {name:17}{scores.mean():.3f}  fits: {len(scores)}")
bootstrap = bootstrap_validate(model, X_train, y_train, cv=50, random_state=0)
print(f"  {'bootstrap .632+':17}{bootstrap.point632plus:.3f}  fits: 51\n")

# The search tunes on validation folds, then refits the winner on all the training rows.
grid = {"kneighborsclassifier__n_neighbors": [1, 5, 15, 50, 150]}
search = GridSearchCV(model, grid, cv=folds, scoring="skevalopt_accuracy").fit(X_train, y_train)
candidates = compare_candidates(search, X_train, y_train)
print(candidates)

print("\nThe test set, used once")
print(confidence_interval("accuracy", y_test, search.predict(X_test)))

plot_intervals(candidates, xlabel="Validation accuracy, 95% interval")
plt.show()
