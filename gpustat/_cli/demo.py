import click

import gpustat
from gpustat._backend.device import use
from gpustat._cli import _options

_WORKLOADS = "blup", "kalman-2x1", "bootstrap-mean", "protein-scores"


@click.command()
@_options.quick
@_options.settings
def demo(quick: bool) -> int:
    """Run a real job and a large one from each family."""
    click.echo("Kernels are compiled on first use, and then cached.", err=True)
    # The jobs that compile soonest come first.
    for title, job in {
        "Alignment: human haemoglobin alpha against beta": _haemoglobin,
        "Bootstrap: correlation of CD4 counts before and after a year": _cd4,
        "Mixed model: tarsus length of cross-fostered blue tits": _blue_tits,
        "Kalman filter: fit and forecast the level of the Nile, 1871-1970": _nile,
    }.items():
        click.secho(f"\n{title}", bold=True)
        click.echo(job())
    click.secho("\nThe same jobs on large simulated data, each answer verified", bold=True)
    with use(None) as device:
        size = "quick" if quick else "standard"
        record = gpustat.bench.run(_WORKLOADS, size=size, rounds=3, device=device.name)
    for measurement in record.measurements:
        click.echo(measurement)
    return int(not record.is_right)


def _blue_tits() -> str:
    data, pedigree = gpustat.datasets.bluetits()
    formula = "tarsus ~ sex + hatchdate + (1 | A(animal)) + (1 | fosternest)"
    model = gpustat.mixed.Model(formula, data, relations={"A": pedigree})
    fit = model.blup({"A(animal)": 0.44138, "fosternest": 0.07024, "residual": 0.34711})
    best = fit.random["A(animal)"]["Intercept"].nlargest(3)
    return f"{fit}\nHighest breeding values: " + ", ".join(f"{k} {v:.4f}" for k, v in best.items())


def _nile() -> str:
    fit = gpustat.kalman.fit(gpustat.kalman.Structural("level"), gpustat.datasets.nile())
    return f"{fit}\n{fit.forecast(2)}"


def _cd4() -> str:
    counts = gpustat.datasets.cd4()
    data, options = (
        (counts["baseline"], counts["oneyear"]),
        {"paired": True, "confidence_level": 0.9},
    )
    return str(gpustat.resample.bootstrap(data, "pearson", n_resamples=100_000, rng=1, **options))


def _haemoglobin() -> str:
    alpha, beta = gpustat.datasets.haemoglobin()
    scoring = gpustat.align.Scoring("BLOSUM62", gap_open=11, gap_extend=1)
    modes = "global", "local", "infix", "overlap"
    results = [gpustat.align.pairs([alpha], [beta], scoring, mode=mode) for mode in modes]
    scores = ", ".join(f"{result.mode} {result.score[0]}" for result in results)
    return f"{scoring} ({results[0].device})\nScores: {scores}"
