import pytest

from support.toys import messages, write_csv


@pytest.mark.parametrize("source", ["in", "in/*", "in/**/*.csv"])
@pytest.mark.parametrize("output", ["in/a.csv", "in/other.csv", "in/b.tmp.csv", "link.csv"])
def test_no_file_among_the_input_is_overwritten(cli, tmp_path, source, output):
    write_csv(tmp_path / "in/a.csv", messages(5))
    write_csv(tmp_path / "in/other.csv", [(1, 2)], ["x", "y"])
    write_csv(tmp_path / "in/b.tmp.csv", messages(5))
    (tmp_path / "link.csv").symlink_to(tmp_path / "in/a.csv")
    status, _, message = cli(
        "predict", "m", "--input", tmp_path / source, "--output", tmp_path / output
    )
    assert status == 2 and "would overwrite" in message
