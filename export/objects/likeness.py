"""How candidates compare with the examples and with each other: their class, and whether they are of another kind."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ssd_deploy.checkpoint import Weights
from ssd_deploy.export.objects import DRAWN_SIDES, FOUND_SIDES, LOOK_SIZE, MASS, SAME_AT, STRENGTH, TRAITS
from ssd_deploy.export.objects.candidates import Candidates
from ssd_deploy.export.tensor import Tensor, columns

ANCHORS = 64  # a sample stands for the photo's objects, which keeps the work linear in their number
PEERS = 256  # likewise, for all its peaks
# They make a feature of the scorer, so unlike the scorer's own weights of the traits, they are never fitted.
PEER_TRAIT_WEIGHTS, PEER_REACHES = (7.0, 10.0, 2.7, 9.0, 0.5, 0.6), (0.5, 1.0)
# The features, counted from the last, that are log(a tally of peers + LEAST_TALLY). They grow with the photo.
TALLY_COLUMNS, LEAST_TALLY = [-5, -4, -2, -1], 1e-4
GOLDEN_RATIO = 0.618034
CLASS_SIZE_WEIGHT = 5.0
AGREE_BELOW, UNLIKE_FROM = 3.0, 7.0
LEAST_GROUP = 3.0


def distances(these: Tensor, those: Tensor) -> Tensor:
    """[N, D] and [A, D] -> [N, A]."""
    squares = (these * these).sum(1, keepdims=True) + (those * those).sum(1)[None]
    return (squares - 2.0 * (these @ those.transpose(1, 0))).relu().sqrt()


def _by_column(trait_weights: Iterable[float]) -> np.ndarray:
    return np.repeat(list(trait_weights), [trait.stop - trait.start for trait in TRAITS.values()])


def _sample(is_wanted: Tensor, most: int) -> Tensor:
    """The positions of up to `most` rows, the wanted ones first, spread evenly over them."""
    spread_out = is_wanted.positions().to_float() * GOLDEN_RATIO
    return (is_wanted.to_float() + spread_out - spread_out.round()).top(is_wanted.size(0).minimum(most))


def among_peers(candidates: Candidates) -> Tensor:
    """[N, F]: how sure the network is of the other peaks that look like each. Their errors partly cancel."""
    peers, looks = _sample(candidates.is_peak, PEERS), candidates.looks * _by_column(PEER_TRAIT_WEIGHTS)
    is_itself = looks.positions()[:, None].equals(peers[None])
    unlikeness = distances(looks, looks[peers]) + 99.0 * is_itself.to_float()
    is_peak, sureness = candidates.is_peak.to_float(), candidates.strength.sigmoid()
    stands_for = is_peak[peers] * (is_peak.sum(0, keepdims=True) / float(PEERS)).maximum(1.0)
    votes = columns(sureness, 1.0 - sureness)[peers] * stands_for[:, None]
    features = []
    for reach in PEER_REACHES:
        yes_and_no = (unlikeness / -reach).exp() @ votes + 1e-9
        features += [yes_and_no[:, 0] / yes_and_no.sum(1), (yes_and_no + LEAST_TALLY).log()]
    return columns(*features)


@dataclass
class Examples:
    rows: Tensor  # [C, K, EXAMPLE_SIZE]; an unused place repeats the class's first example
    used: Tensor  # [C, K, 1]

    @classmethod
    def gather(cls, described: Tensor, groups: Tensor) -> "Examples":
        groups = groups.to_int()
        return cls(described[(groups >= 0).where(groups, groups[:, :1])], (groups >= 0).to_float()[:, :, None])

    @property
    def looks(self) -> Tensor:
        """[C * K, LOOK_SIZE]."""
        return self.rows[:, :, :LOOK_SIZE].reshape(-1, LOOK_SIZE)

    def mean(self, values: Tensor) -> Tensor:
        """[C, K, D] -> [C, D]."""
        return (values * self.used).sum(1) / self.used.sum(1)

    def nearest(self, to_each: Tensor) -> Tensor:
        """Distances [N, C * K] -> [N, C]."""
        return to_each.reshape(0, self.rows.size(0), -1).min(2)

    def spread(self, looks: Tensor) -> Tensor:
        """[C * K, D] -> [C]: the largest distance between two examples of a class."""
        by_class = looks.reshape(self.rows.size(0), self.rows.size(1), -1)
        return (by_class[:, :, None] - by_class[:, None]).norm(3).max(2).max(1)


class Likeness:
    def __init__(self, candidates: Candidates, examples: Examples, scorer: Weights) -> None:
        self.candidates, self.examples = candidates, examples
        scales = _by_column(scorer["traits"])
        self.looks, self.example_looks = candidates.looks * scales, examples.looks * scales
        # Within one kind size says little, but classes that a person named apart often differ in it.
        stress = np.ones(LOOK_SIZE)
        stress[TRAITS["size"]] = CLASS_SIZE_WEIGHT / scales[TRAITS["size"]]
        to_classes = examples.nearest(distances(self.looks * stress, self.example_looks * stress))
        in_own_map = -(-candidates.evidence).softplus()  # the logarithm of a chance
        # A class with few boxes is often a rare one. With even odds, a lone ball's class would take its neighbours.
        prior = examples.used.sum(1)[:, 0].log()
        odds = (prior + in_own_map - to_classes).op("Softmax", axis=1)
        self.classes, self.shares = odds.argmax(1), odds.max(1)
        self.unlikeness = examples.nearest(distances(self.looks, self.example_looks)).pick(self.classes)
        # The maps were read for the likeliest class. This is how much less sure the chosen class's own map is.
        self.shortfall = candidates.evidence.max(1) - candidates.evidence.pick(self.classes)

    def features(self) -> Tensor:
        """[N, F]: each candidate beside the examples of its class, and beside the photo's other objects of it."""
        candidates, examples, classes = self.candidates, self.examples, self.classes
        sureness = candidates.is_peak.to_float() * candidates.strength.sigmoid()
        members = classes[None].equals(examples.rows.positions()[:, None]).to_float() * sureness
        weights = members * members / ((members * members).sum(1, keepdims=True) + 1e-3)

        def among_fellows(values: Tensor) -> Tensor:
            """[N, D] -> the mean over the sure candidates of each one's class."""
            return (weights @ values)[classes]

        features, from_usual = [], candidates.looks - among_fellows(candidates.looks)
        for trait in TRAITS.values():
            own, theirs = candidates.looks[:, trait], examples.looks[:, trait]
            features += [examples.nearest(distances(own, theirs)).pick(classes), examples.spread(theirs)[classes]]
            features += [from_usual[:, trait].norm(1, keepdims=True)]
        usual = examples.mean(examples.rows)[classes]
        drawn = examples.rows[:, :, DRAWN_SIDES]
        drawn_spread = examples.mean((drawn - examples.mean(drawn)[:, None]).abs()).mean(1)
        features += [usual[:, STRENGTH], (usual[:, MASS] + 0.1).log(), drawn_spread[classes]]
        features += [(candidates.sides.log() - usual[:, FOUND_SIDES]).mean(1)]
        features += [
            (usual[:, DRAWN_SIDES] - usual[:, FOUND_SIDES]).mean(1),
            examples.used.sum(1).minimum(3.0)[classes],
        ]
        return columns(*features, among_fellows(columns(sureness, (candidates.mass + 0.1).log())))

    def of_another_kind(self, chances: Tensor) -> Tensor:
        """[N]. The examples agree, and this is one of a group that nothing in the photo links to them."""
        examples, anchors = self.examples, _sample(chances > 0.5, ANCHORS)
        agree = (examples.used.sum(1)[:, 0] >= 2.0) & (examples.spread(self.example_looks) < AGREE_BELOW)
        is_object = (chances[anchors] > 0.5).to_float()
        to_anchors = distances(self.looks, self.looks[anchors]) + 99.0 * (1.0 - is_object)
        longest_step = to_anchors.maximum(self.unlikeness[anchors]).min(1).minimum(self.unlikeness)
        fellows = (to_anchors < SAME_AT).to_float().sum(1)
        return agree[self.classes] & (longest_step > UNLIKE_FROM) & (fellows >= LEAST_GROUP)
