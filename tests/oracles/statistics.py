"""The built-in statistics of resampling, from NumPy and SciPy, for one data set."""

import numpy as np
from scipy import stats


def _censored(signed):
    return stats.CensoredData.right_censored(np.abs(signed), np.signbit(signed))


def _chi_square(*samples):
    groups = np.repeat(range(len(samples)), [len(sample) for sample in samples])
    return chi_square_of_rows(groups, np.concatenate(samples))


def chi_square_of_rows(x, y):
    return stats.chi2_contingency(
        stats.contingency.crosstab(x, y).count, correction=False
    ).statistic


def auc(x, y):
    return (np.sign(np.subtract.outer(x, y)).mean() + 1) / 2


def auc_of_rows(labels, scores):
    return auc(scores[labels == labels.max()], scores[labels < labels.max()])


def average_precision(positives, negatives):
    """The mean, over the positives, of the share of positives among the scores at least as high."""
    scores = np.append(positives, negatives)
    return np.mean([(positives >= x).sum() / (scores >= x).sum() for x in positives])


def _of_models(score):
    def difference(labels, first, second):
        is_positive = labels == labels.max()
        first, second = (score(x[is_positive], x[~is_positive]) for x in (first, second))
        return first - second

    return difference


def least_squares(y, *predictors):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), *predictors]), y)[0]


ONE_SAMPLE = {
    "mean": lambda x: np.mean(x),
    "var": lambda x: np.var(x, ddof=1),
    "std": lambda x: np.std(x, ddof=1),
    "median": lambda x: np.median(x),
    "trimmed_mean": lambda x: stats.trim_mean(x, 0.2),
}
OF_ROWS = {
    "pearson": lambda x, y: np.corrcoef(x, y)[0, 1],
    "spearman": lambda x, y: np.corrcoef(stats.rankdata(x), stats.rankdata(y))[0, 1],
    "kendall": lambda x, y: stats.kendalltau(x, y).statistic,
    "least_squares": least_squares,
}
TWO_SAMPLES = {
    "ratio": lambda x, y: x.sum() / y.sum(),
    "mean_difference": lambda x, y: x.mean() - y.mean(),
    "median_difference": lambda x, y: np.median(x) - np.median(y),
    "welch_t": lambda x, y: stats.ttest_ind(x, y, equal_var=False).statistic,
    "auc": auc,
    "average_precision": average_precision,
    "rank_sum": lambda x, y: stats.rankdata(np.append(x, y))[: len(x)].sum(),
    "ks": lambda x, y: stats.ks_2samp(x, y, method="asymp").statistic,
    "log_rank": lambda x, y: stats.logrank(_censored(x), _censored(y)).statistic,
}
SEVERAL_SAMPLES = {
    "f_oneway": lambda *samples: stats.f_oneway(*samples).statistic,
    "chi_square": _chi_square,
}
ALL = ONE_SAMPLE | OF_ROWS | TWO_SAMPLES | SEVERAL_SAMPLES
OF_MODELS = {
    "auc_difference": _of_models(auc),
    "average_precision_difference": _of_models(average_precision),
    "accuracy_difference": lambda labels, a, b: np.mean(a == labels) - np.mean(b == labels),
}
