"""How often do 95% bootstrap intervals for the mean of lognormal data hold the true mean?"""

import warnings

import numpy as np

from gpustat import resample, study

# BCa warns when skewness pushes an endpoint into the last few resamples. Here that is the point.
warnings.filterwarnings("ignore", ".*rests on the last few replicates")

grid = {"n": [10, 20, 40, 80, 160], "sigma": [0.5, 1.0]}
replicates, block = 4000, 500


def trial(rng, size, n, sigma):
    data = rng.lognormal(sigma=sigma, size=(size, n))
    outputs = {"truth": np.full(size, np.exp(sigma**2 / 2))}
    for method in "percentile", "bca", "studentized":
        # One call takes the whole block, and each data set gets its own resamples.
        result = resample.bootstrap(
            (data,), "mean", axis=1, independent=True, method=method, n_resamples=1999, rng=rng
        )
        outputs[f"{method}_low"], outputs[f"{method}_high"] = result.confidence_interval
    return outputs


def picture(result):
    figure = result.plot("coverage")
    for ax in figure.axes:
        ax.axhline(0.95, color="0.3", linestyle=":")
    return figure


if __name__ == "__main__":
    result = study.run(trial, grid, replicates=replicates, block=block, rng=1)
    print(result.summary().filter(regex="^(n|sigma)$|coverage$").round(3))
    picture(result).savefig("bootstrap_coverage.png")
