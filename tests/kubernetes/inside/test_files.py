import json
import os
from pathlib import Path

import pytest

from dunnage import Dir, File, Stderr, Stdout
from dunnage.errors import InputError
from tests.kubernetes import BUSYBOX_IMAGE, CURL_IMAGE, WAIT_FOR_RESUME
from tests.support import web, write_file

LARGE_FILE_BYTES = 20_000_000


def read_tree(directory):
    return {
        str(path.relative_to(directory)): path.is_file() and path.read_bytes() for path in Path(directory).rglob("*")
    }


@pytest.mark.parametrize("helper_image", [BUSYBOX_IMAGE, CURL_IMAGE])
def test_remote_files_bypass_caller_only_if_helper_has_curl(
    make_task, helper_image, namespace, proxy, start_call, resume_pod, tmp_path, monkeypatch, caplog
):
    """With curl the files bypass the caller. Without it they are relayed, with the same content."""
    monkeypatch.setenv("DUNNAGE_KUBERNETES_HELPER_IMAGE", helper_image)
    (tmp_path / "d/empty").mkdir(parents=True)
    (tmp_path / "d/large").write_bytes(os.urandom(LARGE_FILE_BYTES))
    (tmp_path / "d/nothing").touch()
    (tmp_path / 'd/a "b" [1-2] #1 \\ é').write_text("special")
    store = f"s3://bucket/{namespace.name}"
    task = make_task(
        f"{WAIT_FOR_RESUME}; cd /var/inputs; cp -R d f ../outputs; echo more >> w; ln -s /var/inputs/w ../outputs/w",
        {"d": Dir, "f": File, "w": File},
        {"d": Dir, "f": File, "w": str},
        output_dir=f"{store}/out",
        writable_inputs="w",
        user=1234,
    )
    storage = task.engine.storage
    storage.upload([(tmp_path / "d", f"{store}/d")])
    future, pod = start_call(task, Dir(f"{store}/d"), File(f"{store}/d/large"), File(f"{store}/d/nothing"))
    resume_pod(pod)
    directory, file, text = future.result()
    assert "Signature" not in json.dumps([pod, proxy.requests])

    storage.download_directory(directory.path, tmp_path / "downloaded")
    storage.download(file.path, tmp_path / "file")
    assert read_tree(tmp_path / "downloaded") == read_tree(tmp_path / "d")
    assert (tmp_path / "file").read_bytes() == (tmp_path / "d/large").read_bytes()
    assert text == "more"
    assert (proxy.byte_count < LARGE_FILE_BYTES) == (helper_image == CURL_IMAGE)
    assert "files are relayed" not in caplog.text


def test_rejected_presigned_url_falls_back_to_relay(make_task, namespace, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("DUNNAGE_KUBERNETES_HELPER_IMAGE", CURL_IMAGE)
    task = make_task("cp /var/inputs/f /var/outputs/o", {"f": File}, {"o": str})
    (tmp_path / "f").write_text("content")
    task.engine.storage.upload([(tmp_path / "f", uri := f"s3://bucket/{namespace.name}/f")])
    original_sign = task.engine.storage.sign
    monkeypatch.setattr(task.engine.storage, "sign", lambda *arguments: original_sign(*arguments) + "0")
    assert task(File(uri)) == "content"
    assert "403" in caplog.text
    assert "Signature" not in caplog.text


def test_direct_download_requires_listed_object_version(make_task, namespace, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("DUNNAGE_KUBERNETES_HELPER_IMAGE", CURL_IMAGE)
    task = make_task("cd /var/inputs/d; cat a; stat -c ' %a %Y' a", {"d": Dir}, {"o": Stdout})
    storage, uri = task.engine.storage, f"s3://bucket/{namespace.name}"
    original_sign = storage.sign

    def write_object(text):
        with File(f"{uri}/a").open_sync("w") as stream:
            stream.write(text)

    write_object("old")
    with monkeypatch.context() as patch:
        patch.setattr(storage, "sign", lambda *arguments: write_object("new") or original_sign(*arguments))
        with pytest.raises(InputError, match="modified after the call was made"):
            task(Dir(uri))
    assert "412" in caplog.text
    write_object("old")
    stored_mtime = int(os.path.getmtime(File(f"{uri}/a").download_sync()))
    assert task(Dir(uri)) == f"old 644 {stored_mtime}"


def test_http_input_is_downloaded_once_by_caller(make_task, monkeypatch, caplog):
    monkeypatch.setenv("DUNNAGE_KUBERNETES_HELPER_IMAGE", CURL_IMAGE)
    task = make_task("cat /var/inputs/f; stat -c ' %Y' /var/inputs/f", {"f": File}, {"o": Stdout})
    with web.site() as site:
        site.files["/a"], site.headers["Last-Modified"] = b"text", "Thu, 01 Jan 1970 00:01:40 GMT"
        assert list(task.map([{"f": File(f"{site.url}/a")}] * 2)) == ["text 100"] * 2
        assert len(site.gets()) == 1
    assert "files are relayed" not in caplog.text


def test_missing_object_is_rejected_before_job_creation(make_task, proxy):
    with pytest.raises(InputError, match="input f: s3://bucket/absent does not exist"):
        make_task("true", {"f": File})(File("s3://bucket/absent"))
    assert not any(line.startswith("POST") for line in proxy.requests)


def test_output_directory_with_special_names_is_fetched_without_undeclared_files(make_task, proxy):
    script = r"""cd /var/outputs; head -c 20000000 /dev/zero > undeclared; mkdir o; cd o
        for n in $(seq 500); do echo $n > $n; done
        printf a > "$(printf 'x\ny ')"; printf b > ./-n; printf c > "$(printf '\377')"; ln -s ./-n 'l k'
        printf d > tool; chmod 700 tool"""
    directory = make_task(script, outputs={"o": Dir})()
    special_files = {"x\ny ": b"a", "-n": b"b", os.fsdecode(b"\xff"): b"c", "l k": b"b", "tool": b"d"}
    assert read_tree(directory) == {str(n): b"%d\n" % n for n in range(1, 501)} | special_files
    assert os.access(Path(directory, "tool"), os.X_OK)
    assert proxy.byte_count < LARGE_FILE_BYTES
    assert sum("/exec" in line for line in proxy.requests) == 4


def test_read_only_directory_with_symlink_is_readable_by_non_root_user(make_task, tmp_path):
    directory = tmp_path / "d"
    write_file(directory / "a", "private").chmod(0o600)
    (directory / "link").symlink_to("a")
    directory.chmod(0o555)
    task = make_task("cat /var/inputs/d/link", {"d": Dir}, {"o": Stdout}, user=1234)
    assert task(directory) == "private"


def test_hard_linked_or_sparse_outputs_do_not_expand(make_task, proxy):
    script = """cd /var/outputs; mkdir o; head -c 1000000 /dev/urandom > o/0; for n in $(seq 50); do ln o/0 o/$n; done
        truncate -s 8M sparse; printf end >> sparse"""
    directory, sparse = make_task(script, outputs={"o": Dir, "sparse": File})()
    assert len(set(read_tree(directory).values())) == 1
    assert Path(sparse).read_bytes() == bytes(8 * 2**20) + b"end"
    assert os.stat(sparse).st_blocks < 1000
    assert proxy.byte_count < LARGE_FILE_BYTES


def test_streams_larger_than_log_rotation_size_are_complete(make_task):
    script = "seq 2000000; echo a > /dev/stderr; echo b > /dev/stderr; echo end > /dev/stdout"
    out, err = make_task(script, outputs={"out": Stdout, "err": Stderr})()
    assert err == "a\nb"
    assert out.splitlines() == [*map(str, range(1, 2000001)), "end"]
