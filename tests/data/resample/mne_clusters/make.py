"""Writes expected.json: small simulated images, and MNE's exact tests of them."""

import json
from pathlib import Path

import numpy as np
from mne import stats
from scipy import sparse

TFCE = {"start": 0, "step": 0.1}
rng = np.random.default_rng(1)
cases = {}
for name, shape in {"series": (30,), "image": (5, 6), "volume": (3, 4, 3), "graph": (4, 7)}.items():
    values = rng.normal(size=(9, *shape))
    values = (values + np.roll(values, 1, axis=-1)).round(2) + 0.003
    values[:, :2] += 1.5
    values[:, -1:] -= 1.5
    links = np.triu(rng.random((7, 7)) < 0.3, 1) if name == "graph" else None
    adjacency = None if links is None else stats.combine_adjacency(4, sparse.coo_array(links))
    case = cases[name] = {"values": values.round(3), "adjacency": links}
    for method, threshold in ("mass", 2.0), ("tfce", TFCE):
        options = {"adjacency": adjacency, "out_type": "indices", "verbose": "error"}
        observed, clusters, pvalues, null = stats.permutation_cluster_1samp_test(
            values, threshold, 512, **options
        )
        by_feature = np.ones(shape)
        for cluster, pvalue in zip(clusters, pvalues, strict=True):
            by_feature[cluster] = pvalue
        f = stats.permutation_cluster_test(np.split(values, 3), threshold, 2, tail=1, **options)[0]
        case[method] = {"observed": observed, "pvalue": by_feature, "f": f}
        case[method]["null_mean"] = np.abs(null).mean()
text = json.dumps(cases, default=lambda x: (x.round(9) if x.dtype == float else x).tolist())
Path(__file__).with_name("expected.json").write_text(text + "\n")
