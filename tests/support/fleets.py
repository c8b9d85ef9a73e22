"""Made-up models and machines, as the planner sees them."""

from layerline.core.values import Address
from layerline.planner.costs.facts import Chain, CodecCost, Fleet, Layer, Machine

MB = 10**6


def random_chain(random, length, max_weights=60 * MB):
    """Convolutions, then dense layers."""
    layers, convolutions = [], random.randint(0, length)
    for number in range(length):
        is_conv, size = number < convolutions, round(10 ** random.uniform(3.5, 6.3))
        sends = {"none": size, "lossless": size // 2, "q8": size // 6, "q4": size // 12}
        layers.append(
            Layer(
                f"layer{number}",
                weights=round(random.random() ** 2 * max_weights),
                held=2 * size,
                until=(f"layer{number}",) if random.random() < 0.9 else (),
                sends=sends,
                tensors=random.randint(1, 2),
                reuse=196 if is_conv else 1,
                units=random.choice([0, 512]),
                rows=56 if is_conv else 0,
                reach=2 / 56 if is_conv else 0,
            )
        )
    return Chain(tuple(layers), 150_000)


def random_fleet(random, chain, nodes, kinds=None, rooms=(30 * MB, 250 * MB)):
    usual = [random.uniform(1, 100) for _ in chain.layers]

    def machine():
        pace = random.uniform(0.5, 4)
        times = tuple(time * pace * random.uniform(0.8, 1.2) for time in usual)
        return Machine(
            megabits=random.choice([20, 100, 1000]),
            layers_ms=times,
            lean_ms=tuple(time * random.uniform(1, 1.5) for time in times),
            memory=100 * MB + random.randint(*rooms),
            own_memory=100 * MB,
            round_trip_ms=1,
            message_ms=pace,
            megabyte_ms=3 * pace,
            codecs={
                "lossless": CodecCost(12 * pace, 5 * pace),
                "q8": CodecCost(4 * pace, 2 * pace),
                "q4": CodecCost(4 * pace, 2 * pace),
            },
            batched_dense=random.uniform(0.25, 0.6),
        )

    machines = [machine() for _ in range(kinds or nodes)]
    named = {Address(f"n{n}:1"): machines[n % len(machines)] for n in range(nodes)}
    return Fleet(named, Machine(megabits=1000, message_ms=0.1), decode_ms=0.1)
