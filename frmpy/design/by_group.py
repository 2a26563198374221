"""The labels of answers with one row for each group, which refuse to be taken for row numbers.

pandas assigns a column by reindexing it, so ``data["class"] = answers`` would give row 7 the class
of person 7. The check is in the index, because that outlasts ``map``, ``astype`` and their like.
"""

import pandas as pd


class GroupIndex(pd.Index):
    """An Index that differs from pandas' own only in checking what it is reindexed to."""

    def __new__(cls, *args: object, **keywords: object) -> "GroupIndex":
        index = pd.Index(*args, **keywords)
        if isinstance(index, pd.RangeIndex | pd.CategoricalIndex):
            index = pd.Index(index.to_numpy(), name=index.name)
        if type(index) is pd.Index:  # Dates and tuples cannot be taken for row numbers.
            index.__class__ = cls
        return index

    def reindex(self, target: object, *args: object, **keywords: object) -> object:
        """Do as pandas does, unless `target` may label rows."""
        # Aligning passes keywords, and a look-up with .loc, which names its labels, passes none.
        is_aligning = keywords and keywords.get("level") is None
        if is_aligning and isinstance(target, pd.Index) and self._would_mispair(target):
            # pandas would replace the message of a ValueError.
            raise TypeError(
                "These values have one row for each group, so pairing them with rows by index "
                "would give a row another group's value. Pass by_row=True to classify() or "
                f"mixture_probs(), or use data[{self.name or 'group'!r}].map(values)."
            )
        return super().reindex(target, *args, **keywords)

    def _would_mispair(self, target: pd.Index) -> bool:
        is_named = self.name is not None and target.name == self.name
        if is_named or isinstance(target, GroupIndex) or target.empty or target.equals(self):
            return False
        if target.dtype.kind not in "iuf":
            return not target.isin(self).any()
        is_permutation = len(target) == len(self) and self.isin(target).all()
        return not is_permutation or target.equals(pd.RangeIndex(len(target)))
