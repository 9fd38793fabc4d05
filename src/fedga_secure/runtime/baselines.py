"""What a statistician would get from scikit-learn's defaults, if the rows could be pooled."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn import compose, ensemble, impute, linear_model, pipeline, preprocessing
from sklearn.exceptions import ConvergenceWarning

from fedga_secure.analyses.metrics.results import Task
from fedga_secure.arrays import Floats
from fedga_secure.data.rows import Rows

_MOST_WORK = 10**8  # rows x columns x models; boosting fits one for each of many classes
_MOST_CATEGORIES = 255  # that scikit-learn's trees take


def affordable(task: Task, rows: Rows) -> bool:
    """Return whether the pooled models can be fitted to these rows in reasonable time."""
    models = len(task.classes) if task.kind == "many classes" else 1
    return (rows.numbers.size + rows.codes.size) * models <= _MOST_WORK


def fit(task: Task, rows: Rows, seed: int) -> dict[str, Callable[[Rows], Floats]]:
    """Fit each pooled model, and return by its name a function that predicts for other rows.

    Time to an event is modelled by a constant hazard for each row: Poisson regression.
    """
    x, y, options = _matrix(rows), rows.y, {}
    if rows.events is not None:
        exposure = (y / y.mean()).clip(1e-3)
        y, options = rows.events / exposure, {"model__sample_weight": exposure}
    coded = list(range(x.shape[1] - rows.codes.shape[1], x.shape[1]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return {
            name: partial(_predict, task, model.fit(x, y, **options))
            for name, model in _models(task, coded, len(x), seed).items()
        }


def _matrix(rows: Rows) -> Floats:
    return np.column_stack([rows.numbers.reshape(len(rows), -1), rows.codes]).astype(float)


def _predict(task: Task, model: Any, rows: Rows) -> Floats:
    if not task.classes:
        predicted: Floats = model.predict(_matrix(rows))
        return np.log(predicted) if task.kind == "survival" else predicted
    chances = np.zeros((len(rows), len(task.classes)))  # the training rows may lack a class
    chances[:, model.classes_] = model.predict_proba(_matrix(rows))
    return chances


def _models(task: Task, coded: list[int], rows: int, seed: int) -> dict[str, Any]:
    trees = {"categorical_features": list(range(len(coded))) or None, "random_state": seed}
    if task.classes:
        boosting = ensemble.HistGradientBoostingClassifier(**trees)
        linear = linear_model.LogisticRegression(max_iter=1000)
    elif task.kind == "survival":
        boosting = ensemble.HistGradientBoostingRegressor(loss="poisson", **trees)
        linear = linear_model.PoissonRegressor(alpha=1 / rows, max_iter=1000)
    else:
        boosting, linear = ensemble.HistGradientBoostingRegressor(**trees), linear_model.Ridge()

    def fed(model: Any, codes: Any, numbers: Any) -> Any:
        columns = compose.make_column_transformer((codes, coded), remainder=numbers)
        return pipeline.Pipeline([("columns", columns), ("model", model)])

    ordinal = preprocessing.OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=_MOST_CATEGORIES
    )
    scaled = pipeline.make_pipeline(
        impute.SimpleImputer(keep_empty_features=True), preprocessing.StandardScaler()
    )
    return {
        "pooled boosting": fed(boosting, ordinal, "passthrough"),
        "pooled linear": fed(linear, preprocessing.OneHotEncoder(handle_unknown="ignore"), scaled),
    }
