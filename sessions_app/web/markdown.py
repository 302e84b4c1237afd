"""Agents' Markdown as HTML that cannot run script, load an image or carry an attribute of its own."""

import functools
from collections.abc import Callable

from markupsafe import Markup

_TAGS = """a blockquote br code em h1 h2 h3 h4 h5 h6 hr li ol p pre s strong table tbody td th thead tr ul"""


@functools.cache
def _converter() -> Callable[[str], str]:
    # Imported when first needed, since most pages have no Markdown and every start would pay for it.
    import nh3
    from markdown_it import MarkdownIt

    parser = MarkdownIt("js-default", {"maxNesting": 20}).disable("image")
    cleaner = nh3.Cleaner(
        tags=set(_TAGS.split()),
        attributes={"a": {"href"}, "ol": {"start"}},
        url_schemes={"http", "https", "mailto"},
        link_rel="noopener noreferrer",
        set_tag_attribute_values={"a": {"target": "_blank"}, "pre": {"tabindex": "0"}},
    )
    return lambda text: cleaner.clean(parser.render(text))


@functools.lru_cache(256)
def markdown(text: str) -> Markup:
    return Markup(_converter()(text))
