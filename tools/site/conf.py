"""Sphinx's settings. The site needs no network: formulas become MathML, which browsers set by themselves."""

import re
from typing import Any

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.util import logging

from cliora import __version__

project, release, copyright = "The CLIORA workbook", __version__, "The CLIORA workbook contributors"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
# A linked file is in no table of contents, an output may have headings of any level, and a listing may have a gap.
suppress_warnings = ["toc.not_included", "myst.header", "misc.highlighting_failure"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
nb_execution_mode = "off"
nb_render_markdown_format = "myst"  # which has tables

default_role = "code"
add_module_names = False
autodoc_default_options = {"members": True, "member-order": "bysource", "show-inheritance": True}
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
maximum_signature_line_length = 100
napoleon_use_ivar = True
python_use_unqualified_type_names = True

html_theme, html_title = "furo", project
html_static_path, html_css_files = ["static"], ["site.css"]
html_copy_source = False
html_show_search_summary = False  # a page opened from disk may fetch no other
html_math_renderer = "mathml"


def _formula(writer: Any, node: nodes.Element) -> None:
    block = isinstance(node, nodes.math_block)
    formula = convert(re.sub(r"\\arg\b", r"\\operatorname{arg}", node.astext()), display="block" if block else "inline")
    for command in re.findall(r"\\\w+", formula):
        logging.getLogger(__name__).warning("latex2mathml does not know %s", command, location=node)
    writer.body.append(f'<div class="math">{formula}</div>' if block else formula)
    raise nodes.SkipNode


def setup(app: Any) -> None:
    app.add_html_math_renderer("mathml", (_formula, None), (_formula, None))
