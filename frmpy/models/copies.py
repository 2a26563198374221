"""An outcome that a group has once, but that reshaping has copied to each of its rows.

The likelihood would count every copy as a new measurement, and so give the classes to that outcome.
"""

import numpy as np

from frmpy.exceptions import InputError
from frmpy.observations import Observations

# A rare answer can be repeated fewer times than this, and never changed, by chance.
_FEWEST_COPIES = 6


def refuse_copied_responses(observations: Observations) -> None:
    """Refuse a response that differs between groups, and is repeated unchanged within them."""
    if "groups" not in observations.roles or not observations.has_rows:
        return
    table = observations.table
    groups, G = table.extras["groups"], table.extras["groups"].max() + 1
    for name, column in zip(observations.recipe.responses, table.responses.T, strict=True):
        seen = ~np.isnan(column)
        values = np.full(G, np.nan)
        values[groups[seen]] = column[seen]
        if (values[groups[seen]] != column[seen]).any():
            continue
        repeats = (np.bincount(groups[seen], minlength=G) - 1).clip(0)
        by_value = np.bincount(np.unique(values, return_inverse=True)[1], repeats)
        if by_value.sum() - by_value.max() >= _FEWEST_COPIES:
            row = (
                "one row" if observations.has_group_classes else "the row of the wave it belongs to"
            )
            raise InputError(
                f"The response {name!r} is constant within every group, so one value would count "
                f"as a new measurement in each row, and take over the classes. Keep it in {row}, "
                "and make it missing in the group's other rows."
            )
