"""A page's text, from the tree that a browser would build."""

import re

_UNREAD = "script,style,template,noscript,iframe,rt,rp"
_INLINE = (
    "span,code,i,strong,em,b,"  # the usual ones first, which is quicker
    "abbr,bdi,bdo,big,cite,data,del,dfn,font,ins,kbd,mark,nobr,q,rb,ruby,s,samp,"
    "small,strike,sub,sup,time,tt,u,var,wbr"
)
_ENDS_ONLY_A_WORD = "a,br"
_SELF_CLOSED = re.compile(
    r"""<(?!(?i:br)[\s/])([a-zA-Z][^\s/<>]*+)(?:[^"'/<>]++|"[^"<]*+"|'[^'<]*+'|/(?!>))*+/>"""
)


def page_text(html: str, xhtml: bool = False, paragraphs: bool = True) -> str:
    """The title and the body.

    Inline elements do not end a word. A link or `br` does, and any other element ends a paragraph
    too. Without `paragraphs` the words are the same, and it is quicker.
    """
    import turbohtml  # a twentieth of a second, which a job without pages is spared

    if xhtml:
        html = _SELF_CLOSED.sub(lambda tag: f"{tag[0][:-2]}></{tag[1]}>", html)
    root = turbohtml.parse(html, scripting=True, positions=False).root
    assert root is not None
    root.remove(_UNREAD).strip_tags(_INLINE)
    for node in root.xpath_iter("descendant::comment() | descendant::processing-instruction()"):
        assert isinstance(node, turbohtml.Node)
        node.extract()
    if paragraphs:
        for element in root.select(_ENDS_ONLY_A_WORD):
            element.insert_before(turbohtml.Text(" "))
            element.insert_after(turbohtml.Text(" "))
        root.strip_tags(_ENDS_ONLY_A_WORD)
    root.normalize()  # now one string lies between any two tags
    return "\n\n".join(root.strings) if paragraphs else " ".join(root.stripped_strings)
