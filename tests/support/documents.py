"""Small PDF, docx, EPUB and WARC files, made by hand."""

import gzip
import io
import zipfile

WORD = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'


def pdf(*pages, trailer=""):
    """Each page is one line of text. An empty one is like a scan."""
    kids = " ".join(f"{4 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for text in pages:
        content = f"BT /F1 12 Tf 20 700 Td ({text}) Tj ET" if text else "0 0 9 9 re f"
        objects += [
            "<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Resources<</Font<</F1 3 0 R>>>>"
            f"/Contents {len(objects) + 2} 0 R>>",
            f"<</Length {len(content)}>>stream\n{content}\nendstream",
        ]
    body = "".join(f"{n} 0 obj\n{source}\nendobj\n" for n, source in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R{trailer}>>\n%%EOF".encode()


def locked_pdf():
    keys = f"/O<{'11' * 32}>/U<{'22' * 32}>"
    return pdf("secret", trailer=f"/Encrypt<</Filter/Standard/V 1/R 2/P -4{keys}>>/ID[<01><01>]")


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return data.getvalue()


def docx(body):
    relation = '<Relationship Type="x/officeDocument" Target="word/document.xml"/>'
    return zipped(
        {
            "[Content_Types].xml": "<Types/>",
            "_rels/.rels": f"<Relationships>{relation}</Relationships>",
            "word/document.xml": f"<w:document {WORD}><w:body>{body}</w:body></w:document>",
        }
    )


def epub(*chapters, **extra):
    numbers = range(len(chapters))
    items = "".join(f'<item id="c{n}" href="text/c%20{n}.xhtml"/>' for n in reversed(numbers))
    spine = "".join(f'<itemref idref="c{n}"/>' for n in numbers)
    members = {
        "mimetype": "application/epub+zip",
        "META-INF/container.xml": '<container><rootfile full-path="book/a.opf"/></container>',
        "book/a.opf": f"<package><manifest>{items}</manifest><spine>{spine}</spine></package>",
    }
    for n in numbers:
        page = f"<html><head><title>Book</title><script/></head><body>{chapters[n]}</body></html>"
        members[f"book/text/c {n}.xhtml"] = page
    return zipped(members | {f"META-INF/{name}.xml": text for name, text in extra.items()})


def record(kind, url, content_type, block):
    head = (
        f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: <{url}>\r\n"
        f"Content-Type: {content_type}\r\nContent-Length: {len(block)}\r\n\r\n"
    )
    return head.encode() + block + b"\r\n\r\n"


def response(url, body, status=200, kind="text/html", headers=""):
    head = f"HTTP/1.1 {status} X\r\nContent-Type: {kind}\r\n{headers}\r\n".encode()
    body = body.encode() if isinstance(body, str) else body
    return record("response", url, "application/http; msgtype=response", head + body)


def archive(*records, packed=False):
    return b"".join(gzip.compress(data, 1) if packed else data for data in records)
