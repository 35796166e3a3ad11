import io
import os
import shutil
import ssl
import subprocess
import zipfile

import pytest

from finetide.config.data import DataConfig
from finetide.data.sources import finding
from finetide.data.sources.finding import snapshot
from finetide.data.sources.listing import split_in
from finetide.errors import Unavailable, Unreachable, UserError
from finetide.steps.context import Context
from finetide.steps.download import download
from finetide.store.shards import copy_in_pieces
from finetide.store.store import Store
from finetide.system.files import digest_of_file
from support.sources import downloaded

ONE, TWO = b"text,label\none,a\n", b"text,label\ntwo,b\n"


def get(source, **settings):
    return downloaded(DataConfig(source=str(source), **settings))


def contents(result):
    return {name: (Store().folder(result.ref) / s).read_bytes() for s, name in result.names.items()}


def test_the_key_follows_content_and_nothing_else(write, tmp_path):
    path = write(ONE)
    first, times = get(path), path.stat()
    moved = get(shutil.copy(path, tmp_path / "other.csv"))
    assert (moved.cached, moved.ref, contents(moved)) == (True, first.ref, {"other.csv": ONE})
    path.write_bytes(TWO)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert contents(get(path)) == {"data.csv": TWO}


def test_a_file_that_changes_while_it_is_copied_is_not_committed(write, monkeypatch):
    path, copy = write(ONE), copy_in_pieces
    with monkeypatch.context() as patch:
        patch.setattr(
            "finetide.steps.download.copy_in_pieces",
            lambda *paths: (path.write_bytes(TWO), copy(*paths)),
        )
        with pytest.raises(Unavailable, match="changed while it was read"):
            get(path)
    assert contents(get(write(ONE))) == {"data.csv": ONE}


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("in_domain_dev.tsv", "validation"),
        ("test/part-0.csv", "test"),
        ("test/myTrain2.csv", "train"),
        ("latest-devices-contest.csv", None),
    ],
)
def test_only_whole_words_name_a_split(name, split):
    assert split_in(name) == split


def test_folders_globs_and_the_watcher_pass_over_the_same_files(write):
    for name in ("~$a.xlsx", ".a.csv", "a.csv.crdownload", ".git/b.csv", "README.txt", "a.png"):
        write(ONE, name)
    folder = write(ONE, "week10.csv").parent
    write(TWO, "week9.csv")
    for source in (folder, folder / "*"):
        assert list(get(source).names.values()) == ["week9.csv", "week10.csv"]
        stamps = snapshot(DataConfig(source=str(source)))
        assert set(stamps) == {str(folder / "week9.csv"), str(folder / "week10.csv")}
    write(TWO + ONE, "week9.csv")
    assert snapshot(DataConfig(source=str(folder))) != stamps


def test_an_absent_folder_can_be_watched_but_not_read(tmp_path):
    assert snapshot(DataConfig(source=str(tmp_path / "none"))) == {}
    assert snapshot(DataConfig(source="mrpc")) is None
    with pytest.raises(UserError, match="There is no data at"):
        get(tmp_path / "none")


def test_a_url_is_looked_at_each_time_and_its_last_copy_used_offline(server, caplog):
    url = f"{server.url}/data.csv?token=secret"
    for body in (ONE, TWO):
        server.pages["/data.csv"] = body
        assert contents(get(url)) == {f"{server.url}/data.csv": body}
    server.stop()
    assert list(contents(get(url)).values()) == [TWO]
    assert "last copy" in caplog.text and "secret" not in caplog.text
    with pytest.raises(Unreachable):  # as a deployed run asks
        download(Context(is_deployed=True), DataConfig(source=url))
    with pytest.raises(Unreachable):
        get(f"{server.url}/never-seen.csv")


def test_an_unchanged_url_is_not_transferred_again(server):
    def page(request):
        is_known = request.headers["If-None-Match"] == '"v1"'
        request.answer(*((b"", 304) if is_known else (ONE, 200)), ETag='"v1"')
        sent.append(not is_known)

    sent, server.pages["/data.csv"] = [], page
    assert [get(f"{server.url}/data.csv").cached for _ in range(3)] == [False, True, True]
    assert sum(sent) == 1


@pytest.mark.parametrize(
    ("page", "kind"),
    [
        (503, Unavailable),
        (lambda request: request.answer(ONE, **{"Content-Length": 999}), Unavailable),
        (404, UserError),
    ],
)
def test_a_failed_transfer_is_told_apart_and_never_cached(server, page, kind):
    server.pages["/data.csv"] = page
    with pytest.raises(kind) as error:
        get(f"{server.url}/data.csv")
    assert not isinstance(error.value, Unreachable)
    server.pages["/data.csv"] = ONE
    assert not get(f"{server.url}/data.csv").cached


@pytest.mark.slow
def test_a_bucket_is_watched_and_read(s3, object_store):
    data = DataConfig(source=s3)
    stamps = [snapshot(data)]
    for body in (ONE, TWO):
        object_store.files().pipe(f"{s3}/a.csv", body)
        stamps.append(snapshot(data))
        for source in (s3, f"{s3}/a.csv", f"{s3}/*.csv"):
            assert contents(get(source)) == {"a.csv": body}
    assert stamps[0] == {} and stamps[1] != stamps[2] and list(stamps[2]) == [f"{s3}/a.csv"]


@pytest.mark.slow
def test_a_glob_in_a_bucket_is_named_whole(s3, object_store):
    with pytest.raises(UserError, match=r"no data at s3://\S+/week\?\.csv"):
        get(f"{s3}/week?.csv")
    object_store.files().pipe(f"{s3}/week1.csv", ONE)
    assert contents(get(f"{s3}/week?.csv")) == {"week1.csv": ONE}


@pytest.mark.slow
def test_an_archive_in_a_bucket_is_read_unless_it_was_unpacked(s3, object_store):
    object_store.files().pipe(f"{s3}/a.csv", ONE)
    for name, member in {"download.zip": "a.csv", "more.zip": "b.csv"}.items():
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            archive.writestr(member, ONE + TWO)
        object_store.files().pipe(f"{s3}/{name}", content.getvalue())
    assert list(get(s3).names.values()) == ["a.csv", "more.zip"]


def test_a_file_that_is_being_rewritten_is_stored_whole(tmp_path, monkeypatch):
    pieces = [b"text,label\n", b"one,a\n", b"two,b\n"]
    (path := tmp_path / "rows.csv").write_bytes(pieces[0])
    waiting = pieces[1:]

    def write_more(seconds):
        with path.open("ab") as file:
            file.write(waiting.pop(0) if waiting else b"")

    monkeypatch.setattr(finding, "REST_SECONDS", 1000)
    monkeypatch.setattr(finding.time, "sleep", write_more)
    ref = download(Context(), DataConfig(source=path)).ref
    assert [(Store().folder(ref) / name).read_bytes() for name in ref.files] == [b"".join(pieces)]
    waiting += [b"more,a\n"] * 100
    with pytest.raises(Unavailable, match="keeps changing"):
        download(Context(), DataConfig(source=path))


def test_a_rewrite_that_begins_after_the_listing_is_noticed(inbox, monkeypatch):
    def cut_short(path):
        path.write_bytes(path.read_bytes()[:100])
        return digest_of_file(path)

    monkeypatch.setattr("finetide.steps.download.digest_of_whole", cut_short)
    with pytest.raises(Unavailable, match="changed while it was read"):
        download(Context(), DataConfig(source=inbox))


def test_the_systems_certificates_are_trusted(tmp_path, server, monkeypatch):
    folder, key = tmp_path / "certificates", tmp_path / "key.pem"
    folder.mkdir()
    make = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", folder / "ours.pem"], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "ours.pem", key)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.pages["/rows.csv"] = b"text,label\n"
    data = DataConfig(source=f"{server.url.replace('http', 'https')}/rows.csv")
    with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        download(Context(), data)

    # As if it were installed: OpenSSL's own place for certificates is where this looks.
    def system(context):
        context.load_verify_locations(folder / "ours.pem")

    monkeypatch.setattr(ssl.SSLContext, "set_default_verify_paths", system)
    assert download(Context(), data).ref.files
