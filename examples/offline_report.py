"""Log two models' predictions on scikit-learn's digits, and decide whether one may ship.

The log and the HTML page go to build/.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import BernoulliNB

from skevalopt.offline import Gate, evaluate

X, digits = load_digits(return_X_y=True)
is_odd = digits % 2 == 1
ink = X.sum(axis=1)
models = {"bayes": BernoulliNB(binarize=8), "logistic": LogisticRegression(C=0.01, max_iter=1000)}

log = {"is_odd": is_odd, "stroke": np.where(ink < np.median(ink), "thin", "thick")}
for name, model in models.items():
    log[name] = cross_val_predict(model, X, is_odd, method="predict_proba")[:, 1]

folder = Path("build")
folder.mkdir(exist_ok=True)
pq.write_table(pa.table(log), folder / "digits.parquet")

gates = [Gate("roc_auc", at_least=0.9), Gate("log_loss", no_worse_by=0.01, segments=True)]
report = evaluate(
    folder / "digits.parquet",
    label="is_odd",
    scores=list(models),
    baseline="bayes",
    slices=["stroke"],
    metrics=["roc_auc", "log_loss", "precision_at_recall(recall=0.8)"],
    gates=gates,
    title="Is the digit odd?",
)
verdict = report.check(gates)
report.to_html(folder / "digits.html", verdict=verdict)
print(report)
print(f"\nTables, curves and intervals: {folder / 'digits.html'}\n")
print(verdict.sentence)
