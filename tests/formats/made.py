"""Makes small PDFs, Word files and workbooks."""

import io
import zipfile

import openpyxl
import pypdf
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

_WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
_MATH = "http://schemas.openxmlformats.org/officeDocument/2006/math"
_LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def shown(text, left=50, line=0, size=10):
    """Return the operators that draw a text in Courier, whose letters are 0.6 of its size wide."""
    return f"BT /F {size} Tf {left} {750 - 12 * line} Td ({text}) Tj ET"


def pdf(*pages, password=None):
    """A page is a list of lines of text, or of operators."""
    writer, font = pypdf.PdfWriter(), {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Courier"}
    fonts = DictionaryObject(
        {NameObject("/F"): DictionaryObject({NameObject(k): NameObject(v) for k, v in font.items()})}
    )
    for lines in pages:
        page, stream = writer.add_blank_page(600, 800), DecodedStreamObject()
        page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
        drawn = (
            line if line.endswith((" ET", " S")) else shown(line, line=at) for at, line in enumerate(lines) if line
        )
        stream.set_data("\n".join(drawn).encode() or b"0 0 600 800 re f")
        page.replace_contents(stream)
    if password is not None:
        writer.encrypt(password, "owner")
    writer.write(data := io.BytesIO())
    return data.getvalue()


def archive(parts):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped:
        for name, content in parts.items():
            zipped.writestr(name, content)
    return data.getvalue()


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def word(body, **parts):
    """Return a .docx with a body, and with other parts such as styles and footnotes, each given as its inner XML."""

    def links(*pairs):
        listed = "".join(f'<Relationship Id="{kind}" Type="{_LINKS}/{kind}" Target="{to}"/>' for kind, to in pairs)
        return f'<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">{listed}</Relationships>'

    files = {"_rels/.rels": links(("officeDocument", "word/document.xml"))}
    files["word/_rels/document.xml.rels"] = links(*((name, f"{name}.xml") for name in parts))
    for name, inner in {"document": f"<w:body>{body}</w:body>", **parts}.items():
        files[f"word/{name}.xml"] = f'<w:{name} xmlns:w="{_WORD}" xmlns:m="{_MATH}">{inner}</w:{name}>'
    return archive(files)


def workbook(rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save(data := io.BytesIO())
    return data.getvalue()
