"""Read the numbers back out of a figure."""

import matplotlib
import numpy as np


def lines(ax):
    """The points (m, 2) of each class's line, for its own m."""
    return [line.get_xydata() for line in ax.lines if line.get_label()[:5] == "class"]


def curves(ax):
    """The points (K, m, 2) of each class's line."""
    return np.array(lines(ax))


def bars(ax):
    """The ends (K, m, 2) of each class's intervals."""
    found = [c for c in ax.collections if isinstance(c, matplotlib.collections.LineCollection)]
    return np.array([c.get_segments() for c in found])[..., 1]


def band(ax, k, x):
    """The lower and upper edges (2, m) of class k's band."""
    found = [c for c in ax.collections if isinstance(c, matplotlib.collections.PolyCollection)]
    outline = found[k].get_paths()[0].vertices
    return np.array([[edge(outline[outline[:, 0] == at, 1]) for at in x] for edge in (min, max)])


def dots(ax):
    found = [c for c in ax.collections if isinstance(c, matplotlib.collections.PathCollection)]
    return [np.asarray(c.get_offsets()) for c in found]
