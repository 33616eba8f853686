"""Likelihoods of trees by their definition, and textbook neighbour joining.

A tree is the parent and the branch length of each node, with children before their parents.
"""

from itertools import combinations, product

import numpy as np
from scipy.linalg import expm
from scipy.special import logsumexp


def rate_matrix(rates, frequencies):
    """From the rates above the diagonal, scaled to one substitution per unit of length."""
    matrix = np.zeros((len(frequencies),) * 2)
    matrix[np.triu_indices(len(frequencies), 1)] = rates
    matrix = (matrix + matrix.T) * frequencies
    matrix -= np.diag(matrix.sum(axis=1))
    return matrix / -(frequencies @ np.diag(matrix))


def enumerated(parents, lengths, allowed, matrix, frequencies, category_rates):
    """A site's log-likelihood as a sum over all nodes' states. `allowed` has those of each leaf."""
    total = 0
    for rate in category_rates:
        changes = [expm(matrix * rate * length) for length in lengths[:-1]]
        for states in product(*(allowed.get(node, range(4)) for node in range(len(parents)))):
            steps = (p[states[parents[node]], states[node]] for node, p in enumerate(changes))
            total += frequencies[states[-1]] * np.prod(list(steps))
    return np.log(total / len(category_rates))


def pruned_jc(parents, lengths, letters, category_rates):
    """The sites' log-likelihoods under JC, in logarithms throughout, from the leaves' states."""
    sites = len(next(iter(letters.values())))
    logs = np.zeros((len(parents), len(category_rates), sites, 4))
    with np.errstate(divide="ignore"):
        for node, parent in enumerate(parents[:-1]):
            if node in letters:
                logs[node] = np.log(np.eye(4)[letters[node]])
            decay = -4 / 3 * lengths[node] * np.reshape(category_rates, (-1, 1, 1))
            redrawn = np.log(-np.expm1(decay) / 4) + np.logaddexp.reduce(logs[node], 2)[..., None]
            logs[parent] += np.logaddexp(decay + logs[node], redrawn)
    return logsumexp(logs[-1], axis=(0, 2)) - np.log(4 * len(category_rates))


def neighbor_joining(distances):
    """The length of the branch above each group of taxa that is joined."""
    groups = [frozenset([taxon]) for taxon in range(len(distances))]
    lengths = {}
    while len(groups) > 2:
        means = distances.sum(axis=1) / (len(groups) - 2)
        pairs = combinations(range(len(groups)), 2)
        i, j = min(pairs, key=lambda pair: distances[pair] - means[list(pair)].sum())
        lengths[groups[i]] = (distances[i, j] + means[i] - means[j]) / 2
        lengths[groups[j]] = distances[i, j] - lengths[groups[i]]
        distances[i] = distances[:, i] = (distances[i] + distances[j] - distances[i, j]) / 2
        groups[i] |= groups.pop(j)
        distances = np.delete(np.delete(distances, j, 0), j, 1)
    return lengths | {min(groups, key=lambda group: group in lengths): distances[0, 1]}
