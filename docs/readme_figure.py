"""Draw the README's figure: python docs/readme_figure.py"""

from pathlib import Path

import frmpy
import frmpy.formula.api as fmf

res = fmf.mixture_mvn("eruptions + waiting ~ 1", frmpy.datasets.load("faithful"), K=2).fit()
res = res.relabel(names=["short", "long"])
res.plot_pairs().figure.savefig(Path(__file__).with_suffix(".png"), dpi=90)
