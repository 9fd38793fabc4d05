"""How often the 95% confidence intervals cover the truth, on simulated test sets.

python benchmarks/intervals.py [REPEATS]
"""

import sys
from collections import Counter

import numpy as np
from scipy.special import expit, softmax

from fedga_secure.analyses.metrics.judge import Evidence, judge_alone
from fedga_secure.analyses.metrics.predictions import Predictions
from fedga_secure.analyses.metrics.results import Task

TWO = Task(kind="two classes", target="y", classes=("no", "yes"), positive="yes", threshold=0.5)


def two_classes(random, people, offset=0.0, rows_each=1):
    """A person's rows share their outcome and most of their score."""
    score = offset + 2 * random.normal(size=people)
    owner = np.repeat(np.arange(people), random.integers(1, 2 * rows_each, people))
    truth = (random.random(people) < expit(score)).astype(int)[owner]
    chances = expit(score[owner] + 0.5 * random.normal(size=len(owner)))
    return Predictions(truth, np.column_stack([1 - chances, chances]), owner)


def many_classes(random, people, count=4, sharpness=2):
    chances = softmax(sharpness * random.normal(size=(people, count)), axis=1)
    return Predictions((chances.cumsum(1) < random.random((people, 1))).sum(1), chances)


def regression(random, people):
    predicted = random.normal(size=people)
    return Predictions(predicted + 0.5 * random.standard_t(8, people), predicted)


def survival(random, people):
    risks = random.normal(size=people)
    event, end = random.exponential(np.exp(-risks)), random.exponential(0.15, people)
    return Predictions(np.minimum(event, end), risks, events=event <= end)


CASES = {
    "two classes, 50 people": (TWO, two_classes, 50),
    "two classes, 250 people": (TWO, two_classes, 250),
    "2% positive, 2,000 people": (TWO, lambda r, n: two_classes(r, n, offset=-5.5), 2000),
    "100 people, 10 rows each": (TWO, lambda r, n: two_classes(r, n, rows_each=10), 100),
    "four classes, 200 people": (
        Task(kind="many classes", target="y", classes=tuple("abcd")),
        many_classes,
        200,
    ),
    "ten classes, 100 people": (
        Task(kind="many classes", target="y", classes=tuple("abcdefghij")),
        lambda r, n: many_classes(r, n, count=10, sharpness=8),
        100,
    ),
    "regression, 50 people": (Task(kind="regression", target="y"), regression, 50),
    "regression, 500 people": (Task(kind="regression", target="y"), regression, 500),
    "survival, 200 people": (Task(kind="survival", target="y"), survival, 200),
}


def coverage(task, draw, people, repeats, population=300_000):
    random = np.random.default_rng(0)
    truth = judge_alone(task, Evidence(draw(random, population))).estimates
    covered, defined = Counter(), Counter()
    for _ in range(repeats):
        for name, found in judge_alone(task, Evidence(draw(random, people))).estimates.items():
            defined[name] += 1
            covered[name] += found.low <= truth[name].value <= found.high
    return {name: covered[name] / defined[name] for name in defined}


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    for case, arguments in CASES.items():
        shares = coverage(*arguments, repeats)
        print(f"{case}: " + ", ".join(f"{name} {share:.1%}" for name, share in shares.items()))
