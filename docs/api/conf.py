"""Sphinx's settings for the API reference. See docs/contributing.md."""

import jaxaug

project, release = "jaxaug", jaxaug.__version__
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "code"
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
add_module_names = False
html_theme = "classic"
html_theme_options = {"body_max_width": "60em"}
