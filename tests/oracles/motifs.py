"""The log odds of an alignment of sites, from the Dirichlet and beta integrals."""

import math
from itertools import product


def log_odds(texts, starts, width, background, pseudocounts):
    """In bits, for one strand. `background` is by letter, and a start of -1 is no site."""
    chosen = [(text, start) for text, start in zip(texts, starts, strict=True) if start >= 0]
    sites, count = [text[start : start + width] for text, start in chosen], len(chosen)
    nats = -math.log((len(texts) + 1) * math.comb(len(texts), count))
    nats -= sum(math.log(len(text) - width + 1) for text, _ in chosen)
    for column in zip(*sites, strict=True):
        nats += math.lgamma(pseudocounts) - math.lgamma(pseudocounts + count)
        for letter, share in background.items():
            seen, prior = column.count(letter), pseudocounts * share
            nats += math.lgamma(seen + prior) - math.lgamma(prior) - seen * math.log(share)
    return nats / math.log(2)


def best_log_odds(texts, width, background, pseudocounts):
    """Over every alignment of two or more sites."""
    options = product(*(range(-1, len(text) - width + 1) for text in texts))
    return max(
        log_odds(texts, starts, width, background, pseudocounts)
        for starts in options
        if sum(start >= 0 for start in starts) >= 2
    )
