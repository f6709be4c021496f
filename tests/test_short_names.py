from hypothesis import given, strategies as st

from otel_wf.base.short_names import shortened_apart

PARTS = st.sampled_from(["ALIGN", "QUANTIFY_STAR", "QUANTIFY_PSEUDO", "SALMON_QUANT", "a", "a #1", " "])


@given(st.lists(st.lists(PARTS, min_size=1, max_size=6).map(":".join), max_size=30), st.integers(10, 52))
def test_different_names_stay_different_at_any_length(names, limit):
    labels = shortened_apart(names, limit)
    assert len(set(labels.values())) == len(set(names))
    assert all(len(label) <= limit for label in labels.values())


def test_names_that_would_look_alike_are_shown_from_where_they_differ():
    names = ["QUANTIFY_STAR_SALMON:SALMON_QUANT", "QUANTIFY_PSEUDO_ALIGNMENT:SALMON_QUANT", "MULTIQC"]
    assert [*shortened_apart(names, 19).values()] == ["…STAR_SAL…MON_QUANT", "…PSEUDO_A…MON_QUANT", "MULTIQC"]
