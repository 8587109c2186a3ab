"""The text of a PDF, by PDFium."""

from __future__ import annotations

import re
import threading
from contextlib import closing

from amr.errors import BinaryInputError, how_to_install

_one_at_a_time = threading.Lock()  # PDFium is not thread-safe
_BROKEN_WORD = re.compile("[\x02\ufffe](?:\r\n)?")  # its mark for a hyphen at a line's end


def needs_extra() -> BinaryInputError:
    return BinaryInputError(f"PDF file ({how_to_install('reading it', 'documents')})")


def text_of(data: bytes) -> str:
    """Its pages' text, with a blank line between pages. A PDF with no text at all is refused."""
    try:
        import pypdfium2
    except ImportError:
        raise needs_extra() from None
    pages = []
    try:
        with _one_at_a_time, closing(pypdfium2.PdfDocument(data)) as document:
            for page in document:
                with closing(page), closing(page.get_textpage()) as text:
                    pages.append(text.get_text_range())
    except pypdfium2.PdfiumError as error:
        if "password" in str(error).lower() or "security" in str(error).lower():
            raise BinaryInputError("encrypted PDF (save a copy without its password)") from None
        raise BinaryInputError(f"damaged PDF ({error})") from None
    if not any(map(str.strip, pages)):
        raise BinaryInputError("scanned PDF (it has no text; run OCR on it first)")
    return _BROKEN_WORD.sub("", "\n\n".join(pages)).replace("\r\n", "\n")
