"""Sphinx configuration. Neither building nor reading the manual needs a network."""

import doctest

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml

import frmpy

project = "frmpy"
release = frmpy.__version__
extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.doctest",
    "matplotlib.sphinxext.plot_directive",
    "numpydoc",
]
exclude_patterns = ["_build"]
default_role = "py:obj"

html_theme = "furo"
html_show_copyright = False
html_static_path = ["static"]
html_css_files = ["math.css"]
html_math_renderer = "mathml"

autodoc_inherit_docstrings = False
autodoc_typehints = "none"
numpydoc_show_class_members = False

doctest_default_flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
# Tables must not be cut to the width of whichever terminal runs the examples, and the files that
# the examples write must not be left behind.
doctest_global_setup = """
import os, tempfile, pandas
pandas.set_option("display.width", 100, "display.max_columns", 20)
_home, _scratch = os.getcwd(), tempfile.TemporaryDirectory()
os.chdir(_scratch.name)
"""
doctest_global_cleanup = """
import matplotlib.pyplot
matplotlib.pyplot.close("all")
os.chdir(_home)
_scratch.cleanup()
"""

plot_pre_code = "import frmpy; import frmpy.formula.api as fmf"
plot_formats = [("png", 110)]
plot_html_show_formats = False
plot_html_show_source_link = False
plot_include_source = True


def write_math(translator, node):
    # docutils leaves no space around the name of a function.
    tex = node.astext().replace(r"\ln ", r"\,\ln\, ")
    translator.body.append(tex2mathml(tex, as_block=isinstance(node, nodes.math_block)))
    raise nodes.SkipNode


def setup(app):
    # Browsers draw MathML themselves, while Sphinx's default fetches MathJax.
    app.add_html_math_renderer("mathml", (write_math, None), (write_math, None))
