from hypothesis import given, settings
from hypothesis import strategies as st

from tests.files.fuzz import SEEDS, SUFFIXES, read_anything

PIECES = [b"", *(bytes([byte]) for byte in b'\0\t\n\r ",;[]{}1.e-\x1f\x85\xff'), b"\xef\xbb\xbf", b"\xc2\xa0", b"null"]
EDITS = st.lists(st.tuples(st.integers(0, 90), st.integers(0, 6), st.sampled_from(PIECES)), max_size=6)


@settings(max_examples=400)
@given(seed=st.sampled_from(SEEDS), suffix=st.integers(0, len(SUFFIXES) - 1), edits=EDITS)
def test_damaged_files_give_a_table_or_a_clear_error(seed, suffix, edits):
    for at, cut, piece in edits:
        seed = seed[:at] + piece + seed[at + cut :]
    read_anything(bytes([suffix]) + seed)
