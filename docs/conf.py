"""Settings of Sphinx, which `make docs` runs."""

import gpustat

project = "gpustat"
release = gpustat.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
templates_path = ["templates"]
exclude_patterns = ["templates"]
default_role = "literal"
myst_heading_anchors = 4

# The reference lists what each part's `__all__` names. Docstrings give the types in words.
autosummary_ignore_module_all = False
autodoc_typehints = "none"
numpydoc_show_class_members = False

html_theme = "furo"
html_title = "gpustat"
html_show_copyright = html_copy_source = False
smartquotes = False  # Quoted values must stay as they are typed.


def setup(app):
    app.connect("autodoc-process-signature", _without_signatures_of_results)


def _without_signatures_of_results(app, kind, name, value, *_):
    """Only the library makes a result, so the arguments of its class would be noise."""
    if kind == "class" and "Parameters\n" not in (value.__doc__ or ""):
        return "", None
    return None
