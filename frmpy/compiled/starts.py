"""Starts and moves for the search, drawn as class memberships.

An independent start divides the units among K drawn ones (`NEAREST`), gives each class only the
units closest to its own (`TIGHT`), or gives each a small random subset (`LOOSE`).

A move changes the posteriors of a parent, which may have one class fewer or more. It first drops a
class, as far as it must to leave a place free. That place then takes half of another class
(`SPLIT`) or a neighbourhood, often of a unit that the parent explains badly (`BIRTH`), as in
split-and-merge EM (Ueda, Nakano, Ghahramani and Hinton, 2000). The other moves leave no place free:
they keep the classes as they are (`COPY`), leave units out (`FORGET`), or exchange two classes
within a region where their lines may be crossed (`SWAP`).
"""

import numpy as np
from numpy.random import Generator

from frmpy.compiled.bayes import log_of_positive
from frmpy.compiled.jit import inner, jit, short_loops
from frmpy.compiled.layouts import (
    BIRTH,
    COPY,
    FORGET,
    LOOSE,
    NEAREST,
    SPLIT,
    SWAP,
    Cloud,
    Floats,
    Integers,
)

_KMEANS_STEPS = 8
# Keeps rounding error from deciding between equal distances.
_TIE = 1 + 1e-9


@inner
def _pick(cloud: Cloud, chances: Floats, luck: float) -> int:
    """Draw a unit by its chance times its weight, given a uniform number."""
    total = 0.0
    for u in range(len(chances)):
        total += (chances[u] + 1e-300) * cloud.weights[u]
    left = luck * total
    for u in cloud.order:
        left -= (chances[u] + 1e-300) * cloud.weights[u]
        if left < 0:
            return u
    return cloud.order[0]


@inner
def _draw_metric(metric: Floats, rng: Generator) -> None:
    """Weigh the plain or the whitened coordinates, evenly or very unevenly."""
    short_loops()
    d, is_whitened = len(metric) // 2, rng.random() < 0.5
    power = (0.0, 0.0, 2.0, 2.0, 6.0)[int(5 * rng.random())]
    for j in range(d):
        weight = (-np.log(1 - rng.random())) ** power
        metric[j], metric[d + j] = (0.0, weight) if is_whitened else (weight, 0.0)


@inner
def _measure(points: Floats, metric: Floats, centres: Floats, at: int, out: Floats) -> None:
    """Fill in the squared distances (U,) of points (d, U) from one column of `centres`."""
    for u in range(len(out)):
        out[u] = 0.0
    for j in range(len(metric)):
        weight, centre = metric[j], centres[j, at]
        for u in range(len(out) if weight else 0):
            out[u] += weight * (points[j, u] - centre) ** 2


@inner
def _mark_closest(cloud: Cloud, distances: Floats, size: float) -> None:
    """Turn distances (U,) into 1 for the nearest units, which weigh a little over `size`."""
    low = high = 0.0
    for u in range(len(distances)):
        high = max(high, distances[u] * _TIE)
    for _ in range(40):
        radius, inside = (low + high) * 0.499, 0.0  # a half could fall on a distance between levels
        for u in range(len(distances)):
            inside += cloud.weights[u] * (distances[u] <= radius)
        if inside < np.floor(size):
            low = radius
        else:
            high = radius
            if inside <= 1.1 * size:
                break
        if high - low < 0.01 * high:
            break
    for u in range(len(distances)):
        distances[u] = distances[u] <= high


@inner
def _seed(
    cloud: Cloud, metric: Floats, draws: int, rng: Generator, distances: Floats, room: Floats
) -> None:
    """Fill in the distances (K, U) from K drawn units.

    With `draws` of 1 or more, a unit far from those already drawn is likelier (k-means++), and of
    that many the one that leaves the least distance is kept.
    """
    short_loops()
    (K, U), nearest, chances, trial = distances.shape, room[0], room[1], room[2]
    for u in range(U):
        nearest[u], chances[u] = np.inf, 1.0
    for k in range(K):
        least = np.inf
        for _ in range(max(draws, 1) if k else 1):
            _measure(cloud.points, metric, cloud.points, _pick(cloud, chances, rng.random()), trial)
            left = 0.0
            for u in range(U):
                left += cloud.weights[u] * min(nearest[u], trial[u])
            for u in range(U if left * _TIE < least else 0):
                distances[k, u] = trial[u]
            least = min(least, left)
        for u in range(U):
            nearest[u] = min(nearest[u], distances[k, u])
            chances[u] = nearest[u] if draws else nearest[u] > 1e-9


@inner
def _to_nearest(cloud: Cloud, distances: Floats, nearest: Floats) -> float:
    """Turn distances (K, U) into memberships of the nearest class; return the distance left."""
    (K, U), left = distances.shape, 0.0
    for u in range(U):
        nearest[u] = np.inf
    for k in range(K):
        for u in range(U):
            nearest[u] = min(nearest[u], distances[k, u])
    for k in range(K):
        for u in range(U):
            distances[k, u] = distances[k, u] <= nearest[u] * _TIE
    for u in range(U):
        left += cloud.weights[u] * nearest[u]
    return left


@jit
def kmeans(
    cloud: Cloud,
    rng: Generator,
    memberships: Floats,
    spreads: Floats,
    centres: Floats,
    metric: Floats,
    room: Floats,
) -> None:
    """Fill in the memberships (S, K, U) of short runs of k-means, and their sums of squares (S,).

    `centres` (d, K) and `room` (3, U) are to work in, and the `metric` (d,) is all ones.
    """
    short_loops()
    (S, K, U), d = memberships.shape, len(cloud.points)
    for s in range(S):
        members = memberships[s]
        _seed(cloud, metric, 2 + int(np.log2(K)), rng, members, room)
        spreads[s] = _to_nearest(cloud, members, room[0])
        for _ in range(_KMEANS_STEPS):
            for k in range(K):
                size = 1e-300
                for u in range(U):
                    members[k, u] *= cloud.weights[u]
                    size += members[k, u]
                for j in range(d):
                    total = 0.0
                    for u in range(U):
                        total += members[k, u] * cloud.points[j, u]
                    centres[j, k] = total / size
                _measure(cloud.points, metric, centres, k, members[k])
            before, spreads[s] = spreads[s], _to_nearest(cloud, members, room[0])
            if spreads[s] * _TIE >= before:
                break


@inner
def _choose(
    cloud: Cloud, parent: Floats, classes: int, barred: int, guide: int, rng: Generator
) -> int:
    """Draw one of a parent's first classes: blindly, or by a guide of -1 or 1.

    A class that the others can cover is the one to drop (-1), and a diffuse one is to be split (1).
    """
    chosen, highest, surprise = 0, -np.inf, parent[-1]
    for k in range(classes):
        size, loss, diffuseness = 1e-9, 0.0, 0.0
        for u in range(len(surprise) if guide else 0):
            size += cloud.weights[u] * parent[k, u]
            loss -= cloud.weights[u] * log_of_positive(1 + 1e-12 - parent[k, u])
            diffuseness += cloud.weights[u] * parent[k, u] * surprise[u]
        score = -np.log(-np.log(rng.random()))  # Gumbel's noise makes the highest score a draw
        if guide < 0:
            score -= 2 * np.log(1 + abs(loss - size))
        elif guide > 0:
            score += np.log(size) + 2 * diffuseness / size
        if score > highest and k != barred:
            chosen, highest = k, score
    return chosen


@inner
def _inherit(parent: Floats, dropped: int, free: int, members: Floats, totals: Floats) -> None:
    """Fill in memberships (K, U) from all a parent's classes but one, and leave one place free."""
    (K, U), source = members.shape, 0
    for u in range(U):
        totals[u] = 0.0
    for k in range(K):
        source += k != free and source == dropped
        for u in range(U):
            members[k, u] = 0.0 if k == free else parent[source, u] + 1e-300
            totals[u] += members[k, u]
        source += k != free
    for u in range(U):
        totals[u] = 1 / totals[u]
    for k in range(K):
        for u in range(U):
            members[k, u] *= totals[u]


@jit
def propose(
    cloud: Cloud,
    kinds: Integers,
    parents: Integers,
    table: Floats,
    bounds: Integers,
    regions: Floats,
    regular: int,
    fewest: float,
    rng: Generator,
    memberships: Floats,
    metric: Floats,
    room: Floats,
) -> None:
    """Fill in memberships (S, K, U) of the given kinds (S,).

    Parameters
    ----------
    parents : (S,) ndarray
        Which parent each move has.
    table, bounds : ndarray
        Parent p has the rows from ``bounds[p]`` to ``bounds[p + 1]``: its posteriors, and then how
        far each unit's log-density is below the highest.
    regions : (R, U) ndarray
        Sets of units, as ones among zeros.
    regular : int
        The classes besides any noise class, which an independent start leaves as it is.
    fewest : float
        The units that make a class.
    metric, room : (2 d,) and (3, U) ndarray
        To work in.
    """
    short_loops()
    (S, K, U), points, total = memberships.shape, cloud.points, 0.0
    near, far, chances = room[0], room[1], room[2]
    for u in range(U):
        total += cloud.weights[u]
    widest = max(total / K / fewest, 1.0)
    for s in range(S):
        kind, members = kinds[s], memberships[s]
        _draw_metric(metric, rng)
        if kind < COPY:
            if kind != LOOSE:
                _seed(cloud, metric, int(rng.random() < 0.5), rng, members[:regular], room)
            if kind == NEAREST:
                _to_nearest(cloud, members[:regular], near)
            for k in range(0 if kind == NEAREST else regular):
                for u in cloud.order[: U if kind == LOOSE else 0]:
                    members[k, u] = rng.random()
                _mark_closest(cloud, members[k], fewest * widest ** rng.random())
            continue

        parent = table[bounds[parents[s]] : bounds[parents[s] + 1]]
        # Half of the moves choose their classes by the evidence, and half blindly.
        surplus, guide = len(parent) - 1 - K, int(rng.random() < 0.5)
        is_adding, dropped = SPLIT <= kind <= BIRTH, -1
        if surplus > 0 or (surplus == 0 and is_adding):
            dropped = _choose(cloud, parent, regular + 1 if surplus else K, dropped, -guide, rng)
        free = (regular - 1 if surplus else dropped) if is_adding else -1
        _inherit(parent, dropped, free, members, near)
        if kind == SPLIT:
            donor = _choose(cloud, parent, regular - 1 if surplus else K, dropped, guide, rng)
            _measure(points, metric, points, _pick(cloud, members[donor], rng.random()), near)
            for u in range(U):
                chances[u] = members[donor, u] * near[u]
            _measure(points, metric, points, _pick(cloud, chances, rng.random()), far)
            for u in range(U):
                members[free, u] = members[donor, u] * (near[u] * _TIE < far[u])
                members[donor, u] -= members[free, u]
        elif kind == BIRTH:
            luck = rng.random()
            for u in range(U):
                cube = parent[-1, u] ** 3
                chances[u] = 1.0 if luck < 0.5 else cube if luck < 0.75 else (cube * cube) ** 2
            _measure(points, metric, points, _pick(cloud, chances, rng.random()), near)
            _mark_closest(cloud, near, fewest * widest ** rng.random())
            for k in range(K):
                for u in range(U):
                    members[k, u] = near[u] if k == free else members[k, u] * (1 - near[u])
        elif kind == FORGET:
            # A class can fit each of its rows so closely that EM never takes one away.
            kept = 0.15 + 0.6 * rng.random()
            for u in cloud.order:
                near[u] = rng.random() < kept
            for k in range(K):
                for u in range(U):
                    members[k, u] *= near[u]
        elif kind == SWAP:
            region, first = regions[int(len(regions) * rng.random())], int(K * rng.random())
            second = (first + 1 + int((K - 1) * rng.random())) % K
            for u in range(U):
                change = region[u] * (members[second, u] - members[first, u])
                members[first, u] += change
                members[second, u] -= change
