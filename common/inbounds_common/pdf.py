"""Read the text of a PDF file, within limits that make any file safe to open."""

import logging
from io import BytesIO

import pypdf

from inbounds_common.errors import InboundsError

MAX_BYTES_A_PAGE = 5_000_000  # of a page's drawing instructions, once unpacked

logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # it logs each flaw that it works around


class BadPdf(InboundsError):
    """A PDF that cannot be read. The message is a clause, such as "it needs a password"."""


def pdf_pages(content: bytes, max_pages: int, max_bytes: int = 10_000_000) -> list[str]:
    """Return the text of each page. `max_bytes` limits the unpacked size of them all, pictures aside."""
    packings = ("zlib", "lzw", "run_length", "brotli", "array_based_stream")
    limits = {f"{packing}_maximum_output_length": MAX_BYTES_A_PAGE for packing in packings}
    try:
        with pypdf.apply_configuration(None, **limits):
            pages, texts = pypdf.PdfReader(BytesIO(content)).pages, []
            if len(pages) > max_pages:
                raise BadPdf(f"it has over {max_pages:,} pages")
            for page in pages:
                drawing = page.get_contents()
                max_bytes -= 0 if drawing is None else len(drawing.get_data())
                if max_bytes < 0:
                    raise pypdf.errors.LimitReachedError
                texts.append(page.extract_text())
            return texts
    except BadPdf:
        raise
    except pypdf.errors.FileNotDecryptedError:
        raise BadPdf("it needs a password") from None
    except pypdf.errors.LimitReachedError:
        raise BadPdf("it is too large once unpacked") from None
    except Exception:  # pypdf raises all kinds of errors for a damaged file
        raise BadPdf("it is damaged, or is not a PDF file") from None
