from finetide.system.files import replacing


def test_an_overwritten_file_keeps_its_mode_and_a_link_to_it(tmp_path):
    (file := tmp_path / "out.csv").touch()
    file.chmod(0o640)
    (link := tmp_path / "link.csv").symlink_to(file)
    with replacing(link) as draft:
        draft.write_text("new")
        assert draft.stat().st_mode & 0o077 == 0
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("new", 0o640)
