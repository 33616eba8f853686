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


def resample(size, replicate, stream, key):
    return [below(size, draw, replicate, stream, key) for draw in range(size)]


def subset(size, needed, replicate, key):
    chosen = []
    for i in range(size):
        if below(size - i, i, replicate, LOW, key) < needed - len(chosen):
            chosen.append(i)
    return chosen
