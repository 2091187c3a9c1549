"""Choose an update rule by bootstrap validation, then score a classifier by a scoring string."""

from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skevalopt.linear_model import GradientDescentClassifier, GradientDescentRegressor
from skevalopt.model_selection import BootstrapSplit

RULES = ["sgd", "momentum", "adagrad", "adadelta", "rmsprop", "adam"]


def main() -> None:
    """Print both results."""
    X, y = load_diabetes(return_X_y=True)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), GradientDescentRegressor(random_state=0)),
        {"gradientdescentregressor__update_rule": RULES},
        cv=BootstrapSplit(50, random_state=0),
        scoring="skevalopt_neg_mean_squared_error",
        n_jobs=2,
    ).fit(X, y)

    print("Diabetes: out-of-bag mean squared error over 50 bootstrap samples\n")
    print(f"{'rule':<10}{'mean':>8}{'std':>8}{'rank':>6}")
    columns = (search.cv_results_[f"{name}_test_score"] for name in ("mean", "std", "rank"))
    for rule, mean, std, rank in zip(RULES, *columns, strict=True):
        print(f"{rule:<10}{-mean:>8.1f}{std:>8.1f}{rank:>6}")

    X, y = load_breast_cancer(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), GradientDescentClassifier(random_state=0))
    areas = cross_val_score(pipeline, X, y, scoring="skevalopt_roc_auc")
    print("\nBreast cancer: ROC AUC of five folds:", *(f"{area:.3f}" for area in areas))


if __name__ == "__main__":
    main()
