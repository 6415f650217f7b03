"""Small PDF and Word files."""

import zipfile
from io import BytesIO

from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject


def pdf(*pages, password=None):
    def names(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer, file = PdfWriter(), BytesIO()
    font = names(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, drawing = writer.add_blank_page(600, 800), DecodedStreamObject()
        lines = "".join(f"({line}) Tj T* " for line in text.splitlines())
        drawing.set_data(f"BT /F1 12 Tf 14 TL 50 750 Td {lines}ET".encode())
        page[NameObject("/Resources")] = names(Font=names(F1=font))
        page.replace_contents(drawing)
        page.compress_content_streams()
    if password:
        writer.encrypt(password)
    writer.write(file)
    return file.getvalue()


def docx(body, **more_parts):
    file, space = BytesIO(), 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", f"<w:document {space}><w:body>{body}</w:body></w:document>")
        for name, xml in more_parts.items():
            archive.writestr(f"word/{name}.xml", xml)
    return file.getvalue()


def paragraph(text, style="", run=""):
    style = f'<w:pPr><w:pStyle w:val="{style}"/></w:pPr>' if style else ""
    return f"<w:p>{style}<w:r><w:rPr>{run}</w:rPr><w:t>{text}</w:t></w:r></w:p>"
