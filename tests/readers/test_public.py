"""Downloads, from a server on this machine that has files of the same shape."""

import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from paperkit import PaperkitError, read_events
from paperkit.readers.public import PUBLIC_LOGS
from paperkit.study import Study
from tests.readers.saving import zipped

MUD = b"device,score,time\n350000000000019,3,1421157288\n350000000000027,7,1421157320\n,1,1421157321\n"


class LikeZenodo(SimpleHTTPRequestHandler):
    def do_GET(self):
        return super().do_GET() if self.headers["User-Agent"].startswith("paperkit/") else self.send_error(403)


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Points a public log at the server, with the checksums of `files` where it has checksums. Returns its folder."""
    (served := tmp_path / "served").mkdir()
    monkeypatch.setenv("PAPERKIT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(LikeZenodo, directory=served))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def publish(name, *files):
        downloads = []
        for download, content in zip(PUBLIC_LOGS[name].downloads, files, strict=False):
            (served / download.name).write_bytes(content)
            algorithm = (download.checksum or "").partition(":")[0]
            checksum = algorithm and f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"
            url = f"http://127.0.0.1:{server.server_port}/{download.name}"
            downloads.append(replace(download, url=url, checksum=checksum or None))
        monkeypatch.setitem(PUBLIC_LOGS, name, replace(PUBLIC_LOGS[name], downloads=downloads))
        return tmp_path / "home/raw" / name

    def stop():
        server.shutdown()
        server.server_close()

    publish.served, publish.stop = served, stop
    yield publish
    stop()


def test_a_download_shows_progress_and_credit_and_is_kept(serve, rows, capsys):
    serve("dodge-the-mud", MUD)
    log = read_events("dodge-the-mud")
    assert (rows(log)["player"].to_list(), log.report["dropped"]) == (["1", "2"], {"no player": 1})
    assert "350000" not in log.raw_sample().write_csv()
    printed = capsys.readouterr().err
    assert "Kim, Choi, Lee and Rhee" in printed
    assert "100%" in printed
    serve.stop()
    assert read_events("dodge-the-mud").fingerprint == log.fingerprint
    assert Study("dodge-the-mud", "smoke").folder.name == "dodge-the-mud-smoke"


def test_offline_the_message_says_what_to_put_where(serve):
    target = serve("dodge-the-mud", MUD) / "rawdata_game1.csv"
    serve.stop()
    with pytest.raises(PaperkitError, match=f"Save http://127.0.0.1.*rawdata_game1.csv as {target}"):
        read_events("dodge-the-mud")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(MUD)
    assert read_events("dodge-the-mud").summary()["events"] == 2


def test_another_file_is_refused_and_a_users_copy_is_kept(serve):
    target = serve("dodge-the-mud", MUD) / "rawdata_game1.csv"
    (serve.served / target.name).write_bytes(MUD[:-9])
    with pytest.raises(PaperkitError, match="checksum"):
        read_events("dodge-the-mud")
    assert not target.exists()
    target.write_bytes(MUD[:-9])
    with pytest.raises(PaperkitError, match="checksum"):
        read_events("dodge-the-mud")
    assert target.read_bytes() == MUD[:-9]


def test_herocoli_joins_versions_and_launches(serve, rows):
    old = b"serverTime,playerId,type\n2015-04-17T20:52:31.974Z,first,start\n"
    new = "serverTime,playerId,type,customData.localplayerguid\n" + "".join(
        f"2017-04-12T08:57:48.448Z,{launch},go,{own}\n" for launch in "xy" for own in ("", '"""own"""')
    )
    serve("herocoli", old, new.encode())
    assert rows(read_events("herocoli"))["player"].to_list() == ["first", *["own"] * 4]


def test_the_real_herocoli_file_has_its_checksum(serve, reference_data, monkeypatch):
    public = PUBLIC_LOGS["herocoli"]
    (folder := serve("herocoli")).mkdir(parents=True)
    (folder / "1.52.csv").write_bytes((reference_data / "exports/redmetrics_herocoli.csv").read_bytes())
    monkeypatch.setitem(PUBLIC_LOGS, "herocoli", replace(public, downloads=public.downloads[-1:]))
    assert read_events("herocoli").summary()["events"] == 3002


def test_powerwash_leaves_out_its_routine_events_and_its_players(serve, rows):
    def table(event, own):
        return f"pid,EventName,Time,Time_utc,{own}\np1,{event},2022-09-01 19:00:00,2022-09-01T10:00:00Z,x\n"

    members = {
        f"data/{event}.csv": table(event, f"Own{event}") for event in ("job_started", "item_purchased", "game_saved")
    }
    serve("powerwash", zipped(members | {"data/demographics.csv": "pid,logins\np1,4\n"}))
    log = read_events("powerwash")
    assert rows(log).select("event", rows(log)["time"].dt.hour()).rows() == [
        ("item_purchased", 10),
        ("job_started", 10),
    ]
    assert len(log.report["skipped_files"]) == 2
