"""Files and loopback servers to read from, and what validation makes of them."""

import csv
import threading
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest

from finetide.config.data import DataConfig
from finetide.data.summary import Summary
from finetide.spec import SPLITS, Spec
from finetide.steps.context import Context
from finetide.steps.download import download
from finetide.steps.validate import read
from finetide.store.store import Ref


@dataclass
class Validated:
    summary: Summary
    folder: Path
    ref: Ref
    cached: bool

    def table(self, name):
        return pa.ipc.open_stream(self.folder / f"{name}.arrow").read_all()

    @property
    def records(self):
        """The rows in use, in the order in which they were read."""
        found = [
            row | origin | {"split": split}
            for split in SPLITS
            for row, origin in zip(
                self.table(split).to_pylist(), self.table(f"rows/{split}").to_pylist(), strict=True
            )
        ]
        return sorted(found, key=lambda row: (row["file"], row["idx"]))

    @property
    def texts(self):
        return [row["sentence1"] for row in self.records]

    @property
    def labels(self):
        spec, labels = Spec.load(self.folder), [row["label"] for row in self.records]
        if spec.task == "regression":
            return pytest.approx(labels)
        if spec.task == "multilabel":
            return [[spec.labels[index] for index in indexes] for indexes in labels]
        return [spec.labels[index] for index in labels]

    @property
    def splits(self):
        return {row["sentence1"]: row["split"] for row in self.records}

    @property
    def warnings(self):
        return "\n".join(self.summary.warnings)


@pytest.fixture
def validated():
    """Runs the download and validate steps on a source."""

    def run(source, labelled=True, **settings):
        context, data = Context(), DataConfig(source=str(source), **settings)
        work = partial(read, download=download(context, data), data=data, labelled=labelled)
        dataset = context.call("read", work)
        return Validated(dataset.summary(), dataset.folder, dataset.ref, context.steps["read"])

    return run


@pytest.fixture
def write(tmp_path):
    def write_file(content, name="data.csv"):
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def saved(tmp_path):
    """Saves rows as a CSV file, or several lists of them as a folder of files."""
    numbers = count()

    def save(*tables):
        folder = tmp_path / f"source{next(numbers)}"
        folder.mkdir()
        for number, rows in enumerate(tables):
            with (folder / f"part{number}.csv").open("w", encoding="utf-8", newline="") as file:
                writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
                writer.writeheader()
                writer.writerows(rows)
        return str(folder)

    return save


@pytest.fixture
def server():
    """A loopback server. A page is bytes, a status, or a function that answers by itself."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            site.asked.append(path)
            page = site.pages.get(path, 404)
            if callable(page):
                page(self)
            elif isinstance(page, int):
                self.send_error(page)
            else:
                self.answer(page)

        def answer(self, body, status=200, **headers):
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    def stop():
        site.shutdown()
        site.server_close()

    site = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    site.pages, site.asked, site.stop = {}, [], stop
    site.url = f"http://127.0.0.1:{site.server_port}"
    threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
    yield site
    stop()


@pytest.fixture
def hub(server, monkeypatch, tmp_path):
    """The loopback server, standing in for the hub."""
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", server.url)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
    return server


def downloaded(data):
    files = download(context := Context(), data)
    return SimpleNamespace(**vars(files), cached=context.steps["download"])
