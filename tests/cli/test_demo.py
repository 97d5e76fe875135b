import json
import re

from elsewhere.cli import demo


def test_the_demo_shows_the_whole_job(cli, tmp_path, monkeypatch):
    # No method's scores depend on which others run, and the story needs only these.
    monkeypatch.setitem(demo.OPTIONS, "methods", "constant,erm,iib")
    said = cli("demo --jobs 1").out
    methods = json.loads((tmp_path / "demo-run/summary.json").read_text("utf-8"))["methods"]
    assert methods["erm"]["random_split"] - methods["erm"]["domains"]["west"] > 0.2
    assert methods["iib"]["domains"]["west"] > methods["erm"]["domains"]["west"] + 0.2
    for part in ("is generated", "Four of five similar", "what happens at west", "likely factor is 10"):
        assert part in said
    before, after, unadapted, without_labels = map(int, re.findall(r"(\d+)% right", said))
    assert after > before
    assert without_labels > unadapted
    report, command = (line.partition(":")[2].strip() for line in said.splitlines()[-2:])
    assert (tmp_path / report).is_file()
    assert cli(command.removeprefix("elsewhere ")).status == 1
    assert len(cli("predict demo-run demo-run/clinics.csv").out.splitlines()) == 1201
