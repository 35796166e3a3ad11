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
        "postgresql://ann@host:5433/db?sslmode=require",
        "postgresql://ann@[::1]:5433/db",
        "sqlite:////data/rows.db",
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
        ("postgresql://ann:SE@CRET@host/db?password=SECRET", "postgresql://ann@host/db"),
        ("postgresql://ann:S/E?C:RET@host:5433/db", "postgresql://ann@host:5433/db"),
        ("postgres://ann@azure:SECRET@host/db", "postgres://ann@azure@host/db"),
        ("postgresql://host:5433/db?password=SE@CRET&user=a", "postgresql://host:5433/db?user=a"),
        ("mssql+pyodbc:///?odbc_connect=PWD%3DSECRET", "mssql+pyodbc:///"),
    ],
)
def test_passwords_and_queries_are_hidden(address, shown):
    assert without_secrets(address) == shown
