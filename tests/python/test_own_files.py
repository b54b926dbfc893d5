"""A rerun sees the user's files, and changes only its own. All of this runs as in a default Docker container."""

import os
import signal
import sqlite3
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import SOURCE, run, script

CHANGES = SOURCE / "fixtures/python/file_changes.py"


@pytest.fixture(autouse=True)
def _in_a_project(monkeypatch, _in_an_empty_folder):
    monkeypatch.setenv("PATH", os.pathsep.join([os.environ["REPRO_BUILD"] + "/tests", os.environ["PATH"]]))
    monkeypatch.setenv("HOME", str(Path.cwd() / "home"))
    for name in ("XDG_CACHE_HOME", "TORCH_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name in ("project/last.pt", "project/data/rows", "scratch/best.pt", "home/.cache/tool/old"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("mine")
    monkeypatch.chdir("project")


def checking(*command, options=(), confinement="docker"):
    return ["fixture_confined", confinement, "repro", "check", "--logs", "../logs", *options, "--", *command]


def printed_by(*command, **variables):
    """These commands train nothing, so the check ends after one run, and keeps its folder."""
    lines = run(*checking(*command), status=2, **variables).stderr.splitlines()
    return [line for line in lines if not line.startswith("repro: run")]


def shell(line, **variables):
    return printed_by("sh", "-ec", line, **variables)


def python(text):
    return printed_by(sys.executable, "-c", text)


def all_files():
    """All but the logs, with what a write of any kind would change."""
    paths = [
        it for folder in ("project", "scratch", "home") for it in [Path("..", folder), *Path("..", folder).rglob("*")]
    ]
    facts = {it: it.lstat() for it in paths}
    return {
        it: (s.st_ino, s.st_mode, s.st_mtime_ns, s.st_ctime_ns, stat.S_ISREG(s.st_mode) and it.read_bytes())
        for it, s in facts.items()
    }


def own(path):
    (folder,) = Path("../logs").glob("*/run1/files")
    return folder / Path(path).resolve().relative_to("/")


def test_the_container_has_no_user_namespaces():
    assert run("fixture_confined", "docker", "unshare", "--user", "true", status=None).returncode != 0


@pytest.mark.parametrize("seed", range(12))
def test_random_changes_have_the_effects_that_they_would_really_have_and_change_nothing(seed):
    run(sys.executable, "-S", CHANGES, 1000 + seed, 80)
    before = all_files()
    seen = printed_by(sys.executable, "-S", CHANGES, seed, 200)
    assert all_files() == before
    assert seen == run(sys.executable, "-S", CHANGES, seed, 200).stdout.splitlines()
    assert all_files() != before


def test_a_static_child_that_makes_its_own_system_calls_changes_only_its_own_files():
    before = all_files()
    line = "env -i $(command -v fixture_raw_writer) last.pt ../scratch/best.pt data/rows"
    line = f"chattr +d last.pt 2>/dev/null || true; {line}"
    assert shell(f"{line}; cat last.pt ../scratch/*; ls data") == ["rawraw"]
    assert all_files() == before
    assert own("last.pt").read_text() == own("../scratch/best.pt").read_text() == "raw"


@pytest.mark.parametrize("way", ["interrupt", "kill repro", "kill the guard"])
def test_no_way_of_ending_a_check_lets_a_write_through(way):
    before = all_files()
    line = "trap '' TERM INT; echo $PPID $$; while :; do echo new > last.pt; rm -rf data; done"
    with subprocess.Popen(
        ["env", "--default-signal=INT", *checking("sh", "-c", line)], stderr=subprocess.PIPE, text=True
    ) as check:
        check.stderr.readline()
        guard, command = map(int, check.stderr.readline().split())
        while not own("last.pt").exists():
            time.sleep(0.01)
        os.kill(
            guard if way == "kill the guard" else check.pid, signal.SIGINT if way == "interrupt" else signal.SIGKILL
        )
        # It ends once all that share it have.
        check.stderr.read()
    assert check.returncode != 0
    assert not Path(f"/proc/{command}/cwd").exists()
    assert all_files() == before


def test_what_is_only_read_moved_linked_or_replaced_is_not_copied():
    for name in ("last.pt", "data/rows", "../scratch/best.pt"):
        Path(name).write_bytes(bytes(1 << 20))
    line = "cat last.pt data/rows | wc -c; mv data moved; mv last.pt moved; ln moved/rows again"
    line += "; echo new > ../scratch/best.pt"
    assert shell(f"{line}; cat moved/* again | wc -c") == [str(2 << 20), str(3 << 20)]
    assert sum(it.stat().st_size for it in Path("../logs").rglob("*")) < 1 << 19


def test_a_data_set_that_is_opened_for_writing_and_only_read_is_copied_once():
    program = script("""
        import os, sys, torch
        with open("data/rows", "r+") as file:
            print("copy", os.fstat(file.fileno()).st_ino, file=sys.stderr)
        open(os.environ["REPRO_RUN_DIR"] + "/other", "w").close()
        torch.nn.Linear(1, 1).eval()(torch.zeros(1))
    """)
    copies = [line for line in run(*checking(sys.executable, program), status=1).stderr.splitlines() if "copy" in line]
    assert len(copies) == 2
    assert copies[0] == copies[1] != f"copy {os.stat('data/rows').st_ino}"
    assert not list(Path("../logs").rglob("rows"))


def test_the_run_has_no_right_that_the_user_lacks():
    Path("last.pt").chmod(0o444)
    Path("data").chmod(0o555)
    tries = "for try in 'echo > last.pt' 'echo > data/new' 'rm -f data/rows' 'echo > new'"
    assert shell(f'{tries}; do sh -c "$try" 2>/dev/null && echo yes || echo no; done') == ["no", "no", "no", "yes"]


def test_a_run_can_use_the_programs_modules_and_sockets_that_it_makes():
    assert shell(
        "mkdir bin; cp /bin/sh bin/own; printf '#!%s/bin/own -e\\necho $0 $1' $PWD > bin/go; chmod +x bin/go; bin/go on"
    ) == ["bin/go on"]
    assert python("""if True:
        import multiprocessing.connection as connection, os, pathlib, threading
        try:
            import made
        except ImportError:
            pathlib.Path("made.py").write_text("print('imported')")
        import made
        os.mkdir("sockets")
        with connection.Listener("sockets/one") as listener:
            threading.Thread(target=lambda: connection.Client(listener.address).send("heard")).start()
            print(listener.accept().recv())
    """) == ["imported", "heard"]
    assert set(os.listdir()) - {"__pycache__"} == {"data", "last.pt"}


def test_a_large_folder_can_be_emptied_while_it_is_listed():
    for number in range(3000):
        Path(f"data/{number:0100}").touch()
    assert python("""if True:
        import os
        for round in range(2):
            names = [entry.name for entry in os.scandir("data") if not round or not os.unlink(entry)]
            print(len(names), len(set(names)))
            open("data/new", "w").close()
        print(*os.listdir("data"))
    """) == ["3001 3001", "3002 3002", "new"]


def test_a_search_for_checkpoints_finds_none_in_the_logs():
    command = ["repro", "check", "--", "sh", "-c", "echo > new.pt; find . -name '*.pt' | sort"]
    for _ in range(2):
        assert run(*command, status=2).stderr.splitlines()[1:] == ["./last.pt", "./new.pt"]
    assert len(list(Path("repro-logs").rglob("new.pt"))) == 2


def test_a_cache_gains_downloads_and_neither_loses_a_file_nor_gains_a_checkpoint():
    database = sqlite3.connect("../home/.cache/runs.db")
    database.executescript("pragma journal_mode=wal; create table runs(name); insert into runs values('mine')")
    database.close()
    program = script("""
        import os, pathlib, sqlite3, torch
        cache = pathlib.Path.home() / ".cache"
        database = sqlite3.connect(cache / "runs.db")
        database.executescript("delete from runs")
        (cache / "tool/job").mkdir()
        for name in "tool/data/download", "torch/hub/weights", "tool/job/last.pt":
            print("fetching" * (not (cache / name).exists()), name)
            (cache / name).parent.mkdir(parents=True, exist_ok=True)
            (cache / name).exists() or (cache / name).write_text("fetched")
        torch.manual_seed(0)
        model = torch.nn.Linear(1, 1)
        model(torch.ones(1)).backward()
        torch.optim.SGD(model.parameters()).step()
        torch.save(model.state_dict(), cache / "tool/job/last.pt")
    """)
    printed = run(*checking(sys.executable, program)).stderr
    assert [printed.count(f"fetching {it}") for it in ("tool/data", "torch/hub", "tool/job")] == [1, 1, 2]
    cache = Path("../home/.cache")
    assert {it.name for it in cache.rglob("*") if it.is_file()} == {"old", "download", "weights", "runs.db"}
    assert sqlite3.connect(cache / "runs.db").execute("select * from runs").fetchall() == [("mine",)]
    assert shell("echo new > ~/.cache/torch/hub/weights; cat ~/.cache/torch/hub/weights") == ["new"]
    assert (cache / "torch/hub/weights").read_text() == "fetched"


def test_shared_memory_is_real_and_is_not_left_for_the_next_run():
    name = f"/dev/shm/repro-test-{os.getpid()}"
    assert shell(f"echo kept > {name}; stat -f -c %T {name}") == ["tmpfs"]
    assert not Path(name).exists()
    assert own(name).read_text() == "kept\n"


def test_where_files_cannot_be_protected_nothing_runs_unless_the_user_says_so():
    before = all_files()
    command = ("sh", "-c", "echo new > last.pt")
    refusal = run(*checking(*command, confinement="no-ptrace"), status=2).stderr
    assert "cannot be traced" in refusal
    assert "--in-place" in refusal
    assert all_files() == before
    run(*checking(*command, options=["--in-place"], confinement="no-ptrace"), status=2)
    assert Path("last.pt").read_text() == "new\n"


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("os.chroot('.')", "mounts a file system or changes its root"),
        ("ctypes.CDLL(None).prctl(4, 0)", "forbids other processes to look into it"),
        ("open('data/rows', 'a')", "data/rows, and that cannot be copied"),
    ],
)
def test_a_command_is_ended_at_the_step_that_cannot_be_redirected(step, cause):
    Path("data/rows").write_bytes(bytes(1 << 20))
    before = all_files()
    command = checking(sys.executable, "-c", f"import ctypes, os; {step}; open('last.pt', 'w')")
    assert cause in run("sh", "-c", 'ulimit -f 500; exec "$@"', "sh", *command, status=2).stderr
    assert all_files() == before


@pytest.mark.parametrize("carries", ["LD_PRELOAD", "PYTHONPATH"])
def test_a_process_that_a_scheduler_starts_for_the_command_refuses_to_run(carries):
    given = dict(it.split("=", 1) for it in shell(f"env | grep -E '^(REPRO_RECORD_GUARDED|{carries})='"))
    assert "--in-place" in run(sys.executable, "-c", "open('last.pt', 'w')", status=1, **given).stderr
    assert Path("last.pt").read_text() == "mine"


def test_trackers_are_offline_unless_the_user_has_set_their_mode():
    line = "echo $WANDB_MODE $NEPTUNE_MODE $COMET_START_ONLINE"
    assert shell(line) == ["offline offline 0"]
    assert shell(line, WANDB_MODE="online", COMET_MODE="online") == ["online offline"]
    assert "MLFLOW_TRACKING_URI" in shell("true", MLFLOW_TRACKING_URI="http://127.0.0.1:1")[0]


def test_a_recorded_job_writes_its_real_files():
    run("repro", "record", "-o", "a.h5", "--", "sh", "-c", "echo $WANDB_MODE new > last.pt")
    assert Path("last.pt").read_text() == "new\n"
