"""How a series' fit can end. The twin of kalman/statuses.cuh."""

STATUS_MESSAGES = {
    "not converged": "the search stopped short of a confirmed maximum; the results are its best",
    "too short": "there are no more observations than parameters and diffuse states",
    "not finite": "y holds an infinity",
    "collinear": "the observations cannot tell the regressors and diffuse states apart",
    "no start": "the starting values give no likelihood",
    "exact": "the model fits without error, as it does a constant series, so it has no estimates",
    "not positive": "a multiplicative model needs values above zero",
    "short": "the series is too short for a season or a trend, so a simpler model forecasts it",
    "constant": "the series never changes, so its value is the forecast",
    "intermittent": "many values are zero, so the forecast is a slowly moving mean",
    "gaps": "values are missing inside the series, and the model steps over them",
}
OK, NOT_CONVERGED, TOO_SHORT, NOT_FINITE, COLLINEAR, NO_START, EXACT = range(7)
NOT_POSITIVE, SHORT, CONSTANT, INTERMITTENT, GAPS = range(7, 12)  # Only the host gives these.

ROUNDING = 1e-14  # A fit is exact if its errors are within this share of the largest value of y.
MIN_VARIANCE = 1e-100  # Of an exact fit, so that it can be forecast.
