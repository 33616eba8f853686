"""The workloads of trees, and the cases that compare a GPU with the CPU."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpustat import align
from gpustat.align._trees.substitution import spectra_of
from gpustat.bench._trial import Case, Trial, Workload

FAMILY = "Alignment"

_GTR = {"rates": (2, 6, 1.5, 0.8, 9, 1), "frequencies": (0.3, 0.2, 0.22, 0.28), "gamma": 0.6}


def model_of(name: str) -> align.Substitution:
    options: dict[str, Any] = _GTR if name == "GTR" else {"gamma": 0.8}
    return align.Substitution(name, **options)


def random_tree(taxa: int, rng: np.random.Generator, mean_length: float = 0.05) -> align.Tree:
    """It joins random pairs of subtrees, with exponential branch lengths."""
    texts = [f"t{number}" for number in range(taxa)]
    while len(texts) > 1:
        children = [texts.pop(rng.integers(len(texts))) for _ in range(3 if len(texts) == 3 else 2)]
        texts.append(
            f"({','.join(f'{text}:{rng.exponential(mean_length):.6f}' for text in children)})"
        )
    return align.Tree.from_newick(texts[0])


def evolve(
    tree: align.Tree, model: align.Substitution, columns: int, rng: np.random.Generator
) -> dict[str, str]:
    """Sequences that evolve down the tree."""
    eigenvalues, vectors, inverses, frequencies = (each[0] for each in spectra_of([model]))
    categories = rng.integers(len(eigenvalues), size=columns)
    states = np.empty((len(tree.parents), columns), np.uint8)
    states[-1] = rng.choice(len(frequencies), columns, p=frequencies)
    for node in reversed(range(len(states) - 1)):
        changes = (vectors * np.exp(eigenvalues[:, None] * tree.lengths[node]) @ inverses).cumsum(
            axis=2
        )
        limits = changes[categories, states[tree.parents[node]], :-1]
        states[node] = (rng.random((columns, 1)) > limits).sum(axis=1)
    letters = np.frombuffer(model.states.encode(), np.uint8)[states[tree._is_leaf()]]
    return dict(sorted(zip(tree.names, (row.tobytes().decode() for row in letters), strict=True)))


def _pruning_flops(rows: dict[str, str], model: align.Substitution) -> float:
    """A product with a matrix for each inner branch. A leaf's message can be looked up."""
    patterns = len(set(zip(*rows.values(), strict=True)))
    return (
        2.0 * len(rows) * patterns * model.categories * len(model.states) * (len(model.states) + 1)
    )


def _likelihoods(name: str, shape: tuple[int, int, int]) -> Trial:
    (count, taxa, columns), rng, model = shape, np.random.default_rng(2026), model_of(name)
    trees = [random_tree(taxa, rng) for _ in range(count)]
    rows = evolve(trees[0], model, columns, rng)

    def is_right(result: align.TreeLikelihoods) -> bool:
        """The tree that made the data is best, and the last one's sites are the same alone."""
        alone = align.tree_loglik(
            {k: text[:9] for k, text in rows.items()}, trees[-1], model, device="cpu"
        )
        return result.loglik.argmax() == 0 and np.allclose(result.sites[-1, :9], alone.sites[0])

    description = f"Likelihoods of {count:,} trees of {taxa} taxa, {columns:,} columns, {model}"
    run, demand = (
        partial(align.tree_loglik, rows, trees, model),
        {"float64": count * _pruning_flops(rows, model)},
    )
    return Trial(description, run, is_right, count, "trees", (rows, trees, model), lambda _: demand)


def _search(shape: tuple[int, int]) -> Trial:
    (taxa, columns), rng, model = shape, np.random.default_rng(2026), model_of("GTR")
    rows = evolve(tree := random_tree(taxa, rng), model, columns, rng)

    def beats_the_truth(fit: align.TreeFit) -> bool:
        return fit.loglik > align.tree_loglik(rows, tree, model, device="cpu").loglik[0]

    description = f"Search for the best tree of {taxa} taxa, {columns:,} columns, {model}"
    # To know that it has ended, a search must score some 30 places for each of 3 subtrees a taxon.
    demand = {"float64": 90 * _pruning_flops(rows, model)}
    run = partial(align.fit_tree, rows, "GTR+G", rng=1)
    return Trial(description, run, beats_the_truth, 1, "searches", (rows,), lambda _: demand)


WORKLOADS: dict[str, Workload] = {
    "tree-loglik": Workload(
        partial(_likelihoods, "GTR"), (4, 10, 60), (1000, 50, 1000), (4000, 200, 5000)
    ),
    "tree-loglik-protein": Workload(
        partial(_likelihoods, "LG"), (3, 8, 24), (1000, 30, 300), (4000, 100, 1000)
    ),
    "tree-search": Workload(_search, (5, 24), (30, 1000), (100, 20_000)),
}


def _likelihoods_case() -> list[Any]:
    rng, trees = (
        np.random.default_rng(1),
        ["((t0:0.1,t1:0.3):0.1,t2:0,t3:1);", "(t0:1,t1:1,t2:1,t3:0.01);"],
    )
    rows = evolve(align.Tree.from_newick(trees[0]), model := model_of("GTR"), 14, rng)
    return [align.tree_loglik(rows | {"t1": "RN-" + rows["t1"][3:]}, trees, model).sites]


def _fit_case() -> list[Any]:
    """Rounding may decide where an iteration stops, so three decimals are compared."""
    rows = {"a": "ACGTACGT", "b": "ACGTACGA", "c": "ACTTGCGC"}
    fit = align.fit_tree(rows, "JC")
    return [np.round([fit.loglik, *fit.tree.lengths[:-1]], 3)]


def cases() -> Iterator[Case]:
    yield "tree likelihoods", _likelihoods_case
    yield "tree fit", _fit_case
