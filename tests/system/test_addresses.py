import pytest

from finetide.system.text import without_secrets


@pytest.mark.parametrize(
    "address",
    [
        "s3://bucket/week?.csv",
        "s3://bucket/year=202?/month=0?/part-??.csv",
        "hf://datasets/owner/name@v1/week?.csv",
        "https://example.com:8443/@team/rows.csv",
        "exports/week?.csv",
    ],
)
def test_an_address_without_a_secret_is_shown_whole(address):
    assert without_secrets(address) == address


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("https://example.com/rows.csv?token=SECRET", "https://example.com/rows.csv"),
        ("https://example.com/rows.csv?SECRET", "https://example.com/rows.csv"),
        ("https://ann:SECRET@example.com/rows.csv", "https://example.com/rows.csv"),
        ("s3://bucket/week?.csv?X-Amz-Signature=SE/CRET", "s3://bucket/week?.csv"),
        ("s3://key:SE/CRET@bucket/week?.csv", "s3://bucket/week?.csv"),
        ("postgresql://ann:SE@CRET@host/db?password=SECRET", "postgresql://host/db"),
    ],
)
def test_passwords_and_queries_are_hidden(address, shown):
    assert without_secrets(address) == shown
