import hashlib
import http.server
import json
import threading
import urllib.parse

import huggingface_hub
import pandas as pd
import pytest

from steelyard import InputError
from steelyard.files.sets import open_sources
from steelyard.runner.sets import locate_sets
from steelyard.runner.settings import Settings

COMMIT = "1" * 40
FILES = {
    "mnli/train-00000-of-00001.parquet": b"train",
    "mnli/validation_matched-00000-of-00002.parquet": b"first",
    "mnli/validation_matched-00001-of-00002.parquet": b"second",
    "mnli/validation_mismatched-00000-of-00001.parquet": b"third",
}


def open_sets(data):
    return {name: open_sources(files) for name, files in locate_sets(data, Settings.of().task).items()}


def contents(data):
    return {name: [bytes(source.data) for source in sources] for name, sources in open_sets(data).items()}


class Hub(http.server.BaseHTTPRequestHandler):
    """As much of the hub's protocol as serves one data set."""

    def do_HEAD(self):
        path = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path)
        listing = [
            {"type": "file", "path": n, "size": len(b), "oid": hashlib.sha1(b).hexdigest()} for n, b in FILES.items()
        ]
        about = {"id": "lab/glue", "sha": COMMIT, "siblings": [{"rfilename": name} for name in FILES]}
        if path.startswith("/api/datasets/lab/glue"):
            self.body = json.dumps(listing if "/tree/" in path else about).encode()
        else:
            self.body = FILES.get(path.split("/", 6)[-1]) if path.startswith("/datasets/lab/glue/resolve/") else None
        self.send_response(404 if self.body is None else 200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha1(self.body or b"").hexdigest()}"')
        self.send_header("Content-Length", str(len(self.body or b"")))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body or b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        for name in ("hf_hub_download", "snapshot_download"):
            real = getattr(huggingface_hub, name)
            local = {"endpoint": endpoint, "cache_dir": tmp_path, "token": False}
            monkeypatch.setattr(
                huggingface_hub, name, lambda real=real, local=local, **options: real(**options, **local)
            )
        yield
        server.shutdown()


def test_a_file_or_a_folder_on_the_hub(hub):
    assert contents("hf://datasets/lab/glue/mnli/train-00000-of-00001.parquet") == {"train": [b"train"]}
    assert contents(f"x=hf://datasets/lab/glue@{COMMIT}/mnli/train-00000-of-00001.parquet") == {"x": [b"train"]}
    assert contents("hf://datasets/lab/glue/mnli") == {
        "validation_matched": [b"first", b"second"],
        "validation_mismatched": [b"third"],
    }


@pytest.mark.parametrize("address", ["lab/glue/mnli/absent.parquet", "lab/glue/absent", "lab/absent/a.csv", "lab"])
def test_what_is_not_on_the_hub_is_named(hub, address):
    with pytest.raises(InputError, match=f"hf://datasets/{address}"):
        open_sets(f"hf://datasets/{address}")


def test_sets_are_named_by_stem_or_by_the_user(tmp_path):
    for name in ("dev_matched.tsv", "dev_mismatched.tsv", "train.tsv", "lang=en.tsv", "developers.tsv"):
        (tmp_path / name).write_text(name)
    assert list(open_sets(tmp_path)) == ["dev_matched", "dev_mismatched"]
    assert list(open_sets([f"a={tmp_path}/train.tsv", f"{tmp_path}/lang=en.tsv"])) == ["a", "lang=en"]
    assert list(open_sets({"a": tmp_path / "train.tsv", "b": pd.DataFrame({"text": ["x"]})})) == ["a", "b"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (["{}/dev.tsv", "{}/dev.csv"], "two sets are named 'dev'"),
        (["a={}/dev.tsv", "A={}/dev.csv"], "two sets are named"),
        (["pooled={}/dev.tsv", "{}/dev.csv"], "all sets together"),
        (["{}"], "has both dev.csv and dev.tsv"),
        (["{}/empty"], "no file named dev"),
        (["={}/dev.tsv"], "NAME=PATH"),
        ([], "no data"),
    ],
)
def test_sets_that_cannot_be_told_apart_are_refused(data, message, tmp_path):
    (tmp_path / "empty").mkdir()
    for name in ("dev.tsv", "dev.csv"):
        (tmp_path / name).write_text(name)
    with pytest.raises(InputError, match=message):
        open_sets([entry.format(tmp_path) for entry in data])
