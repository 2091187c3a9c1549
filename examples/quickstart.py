"""Tune a classifier, then ask how good the winner is and which settings are as good."""

from sklearn.datasets import load_breast_cancer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skevalopt.linear_model import GradientDescentClassifier
from skevalopt.model_selection import GridSearchCV, compare_candidates

X, y = load_breast_cancer(return_X_y=True)
search = GridSearchCV(
    make_pipeline(StandardScaler(), GradientDescentClassifier()),
    {"gradientdescentclassifier__alpha": [0.0001, 0.001, 0.01, 0.1, 1, 10]},
    scoring="accuracy",
    cv=10,
).fit(X, y)

print(f"Breast cancer: the best accuracy in the search is {search.best_score_:.4f}.")
print(search.corrected_score(random_state=0), end="\n\n")
print(compare_candidates(search, X, y), end="\n\n")
