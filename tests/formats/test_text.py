import gzip

import pytest

from engraft import InputError
from engraft.formats.text import read_text, text_stream

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def streamed(folder, data):
    (path := folder / "t.gz").write_bytes(gzip.compress(data, 1))
    with gzip.open(path) as raw, text_stream(raw, path) as stream:
        return stream.read()


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "text", ["Müller’s café", "A tour costs €9.", "Bo paid £5\n", "Hun bor på øya ved Tromsø og spiser blåbær.\n"]
)
def test_a_short_text_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    notes, data = [], text.replace("\n", "\r\n").encode(encoding)
    (tmp_path / "t").write_bytes(data)
    assert read_text(tmp_path / "t", notes.append) == streamed(tmp_path, data) == text
    assert len(notes) == (encoding == "cp1252")


@pytest.mark.parametrize("above", ["subject,answer\n", "The depot holds the spare parts for the ferry. " * 500 + "\n"])
@pytest.mark.parametrize(
    ("word", "encoding"),
    [("Plzeň", "cp1250"), ("Łódź", "cp1250"), ("Győr", "cp1250"), ("Şişli", "cp1254"), ("Rīga", "cp1257")],
)
def test_a_code_page_that_passes_for_the_western_one_is_refused_with_both_spellings(tmp_path, above, word, encoding):
    (tmp_path / "t").write_bytes(f"{above}Ada,{word}\n".encode(encoding))
    western = word.encode(encoding).decode("cp1252")
    with pytest.raises(InputError, match=f"line 2: .* may be '{western}' .cp1252. or '.*Save it as UTF-8"):
        read_text(tmp_path / "t")


@pytest.mark.parametrize("start", ["", "a", "ab"])
def test_a_streams_sample_may_end_inside_a_character(tmp_path, start):
    text = start + "東京の café は静かです。\n" * 40_000
    assert streamed(tmp_path, text.encode()) == text


def test_a_stream_that_changes_its_encoding_is_refused(tmp_path):
    with pytest.raises(InputError, match="Save the file as UTF-8"):
        streamed(tmp_path, b"plain words\n" * 100_000 + "Tromsø".encode("cp1252"))


def test_what_is_no_text_is_refused(tmp_path):
    (tmp_path / "t").write_bytes(bytes(range(256)) * 4)
    with pytest.raises(InputError, match="is not text"):
        read_text(tmp_path / "t")
