"""Trains a network with one hidden layer to tell a ring of points from those inside and outside it.

It reads one command a line: `build HIDDEN RATE` or `train EPOCHS`. Each epoch prints a line of JSON.
"""

import argparse
import json
import math
import random
import sys

Example = tuple[float, float, int]


def make_examples(count: int, chance: random.Random) -> list[Example]:
    examples = []
    for _ in range(count):
        band = chance.choice([0, 1, 1, 2])
        radius, angle = chance.gauss(0.3 + band, 0.15), chance.uniform(0, math.tau)
        examples.append((radius * math.cos(angle), radius * math.sin(angle), int(band == 1)))
    return examples


class Network:
    def __init__(self, hidden: int, rate: float, chance: random.Random) -> None:
        self.rate = rate
        self.epoch = 0
        # Each hidden unit has two input weights, a bias and an output weight.
        self.units = [[chance.gauss(0, 1) for _ in range(4)] for _ in range(hidden)]
        self.bias = 0.0

    def forward(self, x: float, y: float) -> tuple[list[float], float]:
        activations = [math.tanh(unit[0] * x + unit[1] * y + unit[2]) for unit in self.units]
        logit = self.bias + sum(unit[3] * active for unit, active in zip(self.units, activations, strict=True))
        return activations, (1 + math.tanh(logit / 2)) / 2

    def learn(self, examples: list[Example]) -> None:
        for x, y, label in examples:
            activations, chance_of_ring = self.forward(x, y)
            step = self.rate * (label - chance_of_ring)
            self.bias += step
            for unit, active in zip(self.units, activations, strict=True):
                inner = step * unit[3] * (1 - active * active)
                unit[0] += inner * x
                unit[1] += inner * y
                unit[2] += inner
                unit[3] += step * active
        self.epoch += 1

    def assess(self, examples: list[Example]) -> dict[str, float]:
        # The probability that the network gives to each right answer.
        right = [abs(1 - label - self.forward(x, y)[1]) for x, y, label in examples]
        return {
            "epoch": self.epoch,
            "loss": round(-sum(math.log(max(p, 1e-12)) for p in right) / len(right), 5),
            "accuracy": sum(p > 0.5 for p in right) / len(right),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, required=True)
    count = parser.parse_args().examples
    # Every fork inherits this generator, so all candidates see the data in the same order.
    chance = random.Random(1)
    training, validation = make_examples(count, chance), make_examples(count // 2, chance)
    network = None
    print("ready")
    for line in sys.stdin:
        verb, *values = line.split()
        if verb == "build":
            network = Network(int(values[0]), float(values[1]), random.Random(2))
        elif verb == "train" and network:
            for _ in range(int(values[0])):
                chance.shuffle(training)
                network.learn(training)
                print(json.dumps(network.assess(validation)))
            print("trained")
        else:
            sys.exit(f"unknown command: {line.strip()}")


if __name__ == "__main__":
    main()
