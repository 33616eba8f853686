LOW = 0xFFFFFFFF


def philox(counter, key):
    (c0, c1, c2, c3), k0, k1 = counter, key & LOW, key >> 32
    for _ in range(10):
        (high0, low0), (high1, low1) = (
            divmod(c0 * 0xD2511F53, 2**32),
            divmod(c2 * 0xCD9E8D57, 2**32),
        )
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) & LOW, (k1 + 0xBB67AE85) & LOW
    return c0, c1, c2, c3


def below(bound, draw, replicate, stream, key):
    attempt = 0
    while True:
        product = philox((draw // 4, replicate, attempt, stream), key)[draw % 4] * bound
        if product & LOW >= 2**32 % bound:
            return product >> 32
        attempt += 1


def with_replacement(slots, choices, replicate, stream, key):
    """Few choices share a word: they are the digits of one larger draw."""
    digits = next(k for k in (4, 2, 1) if choices**k <= 2**22 or k == 1)
    return [
        below(choices**digits, j // digits, replicate, stream, key)
        // choices ** (digits - 1 - j % digits)
        % choices
        for j in range(slots)
    ]


def resample(size, replicate, stream, key):
    return with_replacement(size, size, replicate, stream, key)


def coins(size, replicate, key):
    return [
        philox((i // 128, replicate, 0, LOW), key)[i // 32 % 4] >> i % 32 & 1 for i in range(size)
    ]


def split(size, ones, replicate, key):
    """Labels with that many ones: coins or the majority, and then repairs at random places."""
    is_even = min(ones, size - ones) > 0.29 * size
    labels, draw = coins(size, replicate, key) if is_even else [int(2 * ones > size)] * size, 0
    while sum(labels) != ones:
        labels[below(size, draw, replicate, LOW - 1, key)] = int(sum(labels) < ones)
        draw += 1
    return labels
