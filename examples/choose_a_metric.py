"""With a rare class, accuracy and ROC flatter; precision-recall and cost curves separate models."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB

from skevalopt.metrics import accuracy_score, average_precision_score, f1_score, roc_auc_score
from skevalopt.plot import plot_cost_curve, plot_precision_recall, plot_roc
from skevalopt.stats import delong_test

X, digit = load_digits(return_X_y=True)
y = digit == 8
X_train, X_test, y_train, y_test = train_test_split(
    X / 16, y, test_size=0.5, stratify=y, random_state=0
)
models = {"logistic": LogisticRegression(), "naive Bayes": GaussianNB(var_smoothing=0.1)}
scores = {
    name: model.fit(X_train, y_train).predict_proba(X_test)[:, 1] for name, model in models.items()
}

print(f"Never saying 'eight' has accuracy {1 - y_test.mean():.3f}")
for name, score in scores.items():
    print(
        f"{name:12} accuracy {accuracy_score(y_test, score > 0.5):.3f}"
        f"  F1 {f1_score(y_test, score > 0.5):.3f}  AUC {roc_auc_score(y_test, score):.3f}"
        f"  average precision {average_precision_score(y_test, score):.3f}"
    )
print(delong_test(y_test, scores["logistic"], scores["naive Bayes"]))

_, axes = plt.subplots(3, figsize=(6, 9.5), layout="constrained")
for plot, ax in zip([plot_roc, plot_precision_recall, plot_cost_curve], axes, strict=True):
    plot(y_test, scores, ax=ax)
plt.show()
