"""What workflow tools need of jobs: named files, ports on the submitter's PC, jobs that submit, and Slurm's words."""
import contextlib
import http.server
import os
import socket
import threading
import uuid

import pytest

from pools import eventually

PYTHON = "/usr/bin/python$((3))"  # the peer's own, since a script that named it would send it along
FETCH = PYTHON + """ -c 'import sys, urllib.request as u; print(len(u.urlopen(sys.argv[1], timeout=20).read()))'"""


def write(member, files):
    for name, text in files.items():
        (member.folder / name).parent.mkdir(parents=True, exist_ok=True)
        member.write(name, text.encode())


@pytest.fixture
def stranger(pool):
    """A pool with one peer that is not trusted."""
    pool.join("ann", 2)
    return pool


@contextlib.contextmanager
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(bytes(3_000_000))

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        yield web.server_port
        web.shutdown()


def test_hidden_files_go_and_come_back_if_the_script_names_them(stranger):
    write(stranger, {".tool/tmp/in": "a", ".tool/other": "b", ".env": "A=1", ".conf": '{"api_token": "hunter2"}'})
    assert stranger.script("cat .tool/tmp/in; ls .tool/tmp; cat .tool/oth* .env .conf 2>/dev/null; "
                           "touch .tool/tmp/done; echo > .tool/lo$((1))g")[0] == "ain"
    assert sorted(os.listdir(stranger.folder / ".tool")) == ["other", "tmp"]
    assert (stranger.folder / ".tool/tmp/done").exists() and b"hunter2" not in stranger.read("out")


def test_named_files_outside_the_folder_go_but_for_secrets(stranger):
    write(stranger, {"../data/a.txt": "a\n", "../data/b.txt": "b\n", "../data/id_rsa": "k\n", "../index/1": "1\n",
                     "../index/cert": "-----BEGIN PRIVATE KEY-----\n", "../big/x": "x\n", "../big/y": "y\n"})
    (stranger.folder / "linked").symlink_to("../big")
    assert stranger.script(f"cat ../data/a.txt linked/x; ln -s {stranger.folder.parent}/index index; "
                           "test -e ../data/id_rsa; ls ../dat? ../bi? inde?/ | grep -v '[:]' | xargs") == [
        "a", "x", "x a.txt 1"]


def test_links_and_deletions_come_back(stranger):
    write(stranger, {"old": "1", "tmp/part": "2", "run.sh": "echo", "kept": "3"})
    job = stranger.submit("mv old new; rm -r tmp run.sh; ln -s new latest; ln -s /etc/passwd away; ln -s .git/x hook",
                          "--hold", "-o", "/dev/null")
    after = stranger.submit("ls; cat latest", "-d", f"afterok:{job}", "-o", "after")
    stranger.run("scontrol", "release", job)
    stranger.await_jobs()
    assert stranger.job(after)["state"] == "COMPLETED"
    assert stranger.read("after").splitlines()[1:] == b"after away hook kept latest new run.sh 1".split()
    assert sorted(os.listdir(stranger.folder)) == [".warmgrid-deleted", "after", "kept", "latest", "new", "run.sh"]
    assert os.readlink(stranger.folder / "latest") == "new"


@pytest.mark.parametrize("command", ["mv only ~/", "d=.; mv only $d$((1))", "mv only $(mktemp -d)"])
def test_a_file_that_is_moved_out_of_reach_is_kept(stranger, command):
    write(stranger, {"only": "copy"})
    stranger.script(command)
    assert stranger.read(".warmgrid-deleted/1/only") == b"copy"
    assert b"is kept in .warmgrid-deleted/1" in stranger.read("out")


def test_a_path_can_change_its_kind_and_a_private_file_its_name(stranger):
    write(stranger, {"best": "old", "d/a": "1", "res": "file", "run1/a": "old", "cfg.real": "x", "private": "secret"})
    (stranger.folder / "private").chmod(0o600)
    (stranger.folder / "cur").symlink_to("run1")
    (stranger.folder / "cfg").symlink_to("cfg.real")
    stranger.script("printf new > e2; ln -sf e2 best; mv d d.old; mkdir d.new; ln -s $PWD/d.new d; rm cur res; "
                    "mkdir cur res; printf new | tee cur/a > res/a; sed -i s/x/new/ cfg; mv private p2")
    assert [stranger.read(name) for name in ("best", "cur/a", "res/a", "cfg", "run1/a")] == [b"new"] * 4 + [b"old"]
    assert (stranger.folder / "d").resolve().name == "d.new" and stranger.read("d.old/a") == b"1"
    assert (stranger.folder / "p2").stat().st_mode & 0o777 == 0o600


def test_destinations_exclusions_and_settings_with_secrets_stay(stranger):
    write(stranger, {"res": "", "../to/a": "leak", "../o/old": "leak", ".private/d": "leak", ".pw": "leak-12",
                     "../o/config.json": '{"password": "leak"}'})
    stranger.script("cat ../t?/? ../?/o?d .priv*/d .pw ../o/config.json 2>/dev/null; mkdir ../to ../o\n"
                    "cp res ../to/ 2>/dev/null; cp -t ../to res; false && rsync -a res ../to --delete\n"
                    "tar cf o.tar --exclude .private res; sort res -o ../o/old")
    assert b"leak" not in stranger.read("out") and b"does not come back" in stranger.read("out")


def test_patterns_and_loops_name_files_outside(stranger):
    write(stranger, {"../d/s1.txt": "1\n", "../d/other": "", "../e/a.csv": "2\n", "../f/x": "3\n"})
    stranger.submit("D=../d; cat $D/s$SLURM_ARRAY_TASK_ID.txt ../e/*.csv; for i in 1; do cp -r ../f .; done; cat f/x; "
                    "ls ../?/oth* 2>/dev/null; true", "-a", "1", "-o", "out")
    stranger.await_jobs()
    assert stranger.read("out") == b"1\n2\n3\n"


def test_a_task_runs_as_nextflow_submits_it(stranger):
    top = stranger.folder
    write(stranger, {"work/aa/1/reads.txt": "b\na\n", "bin/order": '#!/bin/sh\nsort "$@"\n',
                     "work/bb/2/.command.sh": "#!/bin/bash -ue\norder reads.txt > sorted.txt\n",
                     "work/bb/2/.command.run": f"""#!/bin/bash
#SBATCH -J nf-order
#SBATCH -o {top}/work/bb/2/.command.log
#SBATCH --no-requeue
#SBATCH --signal B:USR2@30
set -eu
trap 'printf -- $? > {top}/work/bb/2/.exitcode' EXIT
touch {top}/work/bb/2/.command.begin
export PATH="$PATH:{top}/bin"
rm -f reads.txt
ln -s {top}/work/aa/1/reads.txt reads.txt
(/bin/bash -ue {top}/work/bb/2/.command.sh | tee .command.out) 3>&1 1>&2 2>&3 | tee .command.err
"""})
    (top / "bin/order").chmod(0o755)
    stranger.folder = top / "work/bb/2"
    stranger.run("sbatch", ".command.run")
    assert eventually(lambda: stranger.read(".exitcode"), "it has ended") == b"0"
    assert (stranger.read("sorted.txt"), stranger.read(".command.log")) == (b"a\nb\n", b"")


def test_a_job_waits_for_the_input_that_a_tool_names_after_it(stranger):
    logs = stranger.folder / "logs"
    write(stranger, {"logs/job.sh": f"#!/bin/sh\n#SBATCH -o {logs}/%j.out\ncd {logs}\ncat $SLURM_JOB_ID.in\n"})
    job = int(stranger.run("sbatch", "--parsable", logs / "job.sh"))
    assert stranger.run("squeue", "-ho", "%r") == "StageIn\n"
    write(stranger, {"logs/draft": "late"})
    (logs / "draft").rename(logs / f"{job}.in")
    stranger.await_jobs()
    assert stranger.read(f"logs/{job}.out") == b"late"


def test_a_job_reaches_the_port_that_it_names_and_no_other(stranger):
    with server() as named, server() as other:
        lines = stranger.script(f"{FETCH} http://localhost:{named}/; p={other}; {FETCH} http://localhost:$p/ 2>&1 | "
                                "grep -c 'URLError.*refused'")
        assert lines == ["3000000", "1"]
        assert stranger.script(f'echo "open\nlocalhost:{other}"\ncat <<END\nor localhost:{other}\nEND\n'
                               f"{FETCH} http://localhost:$(({other}))/ 2>&1 | grep -c 'URLError.*refused'")[-1] == "1"
        assert stranger.run("srun", "sh", "-c", f"{FETCH} http://127.0.0.1:{named}/") == "3000000\n"
        end = stranger.attempt("srun", "sh", "-c", f"{FETCH} http://127.0.0.1:{named}/", WARMGRID_PORTS="none")
        assert end.returncode == 1 and "only if its script names that as HOST:PORT" in end.stderr


def test_a_server_can_call_a_job_back(stranger):
    write(stranger, {"worker.py": """import socket, sys
own, low = socket.create_server(("127.0.0.1", 0)), socket.create_server(("127.0.0.1", 9631))
server = socket.create_connection(sys.argv[1].split(":"))
server.sendall(b"%d" % own.getsockname()[1])
own.accept()[0].sendall(b"hello")
server.recv(1)"""})
    with socket.create_server(("127.0.0.1", 0)) as scheduler:
        scheduler.settimeout(60)
        stranger.submit(f"{PYTHON} worker.py 127.0.0.1:{scheduler.getsockname()[1]}")
        with scheduler.accept()[0] as worker, socket.socket() as probe:
            assert socket.create_connection(("127.0.0.1", int(worker.recv(9)))).makefile().read() == "hello"
            assert probe.connect_ex(("127.0.0.1", 9631)) != 0
    stranger.await_jobs()


def test_a_job_that_lacks_the_network_says_so(stranger):
    end = stranger.attempt("srun", "bash", "-c", "echo > /dev/tcp/192.0.2.1/80")
    assert end.returncode == 1 and "`-C network`" in end.stderr
    assert "network" not in stranger.attempt("srun", "false").stderr


def test_nodes_reach_each_other_by_name_and_nothing_else(stranger):
    stranger.join("bob")
    write(stranger, {"ring.py": """import os, socket, sys, time
me, names = int(os.environ["SLURM_PROCID"]), os.environ["SLURM_JOB_NODELIST"].split(",")
socket.socket(socket.AF_UNIX).bind("/tmp/local")
assert socket.socket().connect_ex(("127.0.0.1", int(sys.argv[1]))) != 0
if me == 0:
    print(len(socket.create_server((socket.gethostname(), 7000)).accept()[0].makefile("rb").read()))
while me == 1 and (out := socket.socket()).connect_ex((names[0], 7000)) != 0:
    time.sleep(0.05)
if me == 1:
    out.sendall(bytes(50_000_000))
    out.shutdown(socket.SHUT_WR)
    out.recv(1)"""})
    with server() as owners:
        assert stranger.script(f"srun {PYTHON} ring.py {owners}", "-N", 2, "-n", 2) == ["50000000"]


def test_a_job_submits_what_went_with_it_and_lists_its_own(stranger):
    other = stranger.submit("true", "--hold")
    write(stranger, {"next.sh": '#!/bin/sh\necho $1 >> log\n[ $1 = 3 ] || sbatch -Q $0 $(($1 + 1))\n'})
    lines = stranger.script(f"""exec 2>&1; echo 0 > log; sbatch --parsable next.sh 1 | wc -l; squeue -ho %j | xargs
        sbatch --wrap id; sbatch -o ~/.profile next.sh; sbatch -o next.sh next.sh; scancel {other}
        sbatch --export=LD_PRELOAD=x next.sh; true""")
    assert [line for line in lines if "starts when" not in line][:2] == ["1", "job.sh next.sh"]
    for cause, count in {"did not go with": 1, "must be a new file": 2, "Invalid job id": 1, "LD_PRELOAD": 1}.items():
        assert sum(cause in line for line in lines) == count, lines
    stranger.run("scancel", other)
    stranger.await_jobs()
    assert stranger.read("log").split() == [b"0", b"1", b"2", b"3"]


def test_the_jobs_of_a_lost_attempt_do_not_run(stranger):
    write(stranger, {"next.sh": "#!/bin/sh\necho $1 >> log\n"})
    stranger.script("sbatch next.sh $WARMGRID_ATTEMPT; [ $WARMGRID_ATTEMPT = 2 ] || "
                    "{ scontrol requeue $SLURM_JOB_ID; sleep 60; }")
    stranger.await_jobs()
    assert stranger.read("log") == b"2\n"


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it takes two cores")
def test_a_job_keeps_to_its_cpus(stranger):
    assert stranger.script("nproc; taskset -c 0,1 nproc") == ["1", "1"]
    assert stranger.script("nproc", "-c", 2) == ["2"]


def test_elements_that_share_a_sandbox_see_nothing_of_each_other(lone):
    write(lone, {"in": "given\n"})
    # A script that named a file of this PC would take it along.
    lone.submit(f'u={uuid.uuid4()}; '
                'i=$SLURM_ARRAY_TASK_ID; echo $(cat in; ls -A /tmp/$u* ~/$u* made* 2>/dev/null; pgrep -c sleep) '
                '$(srun printenv SLURM_ARRAY_TASK_ID) $$; touch /tmp/$u ~/$u made$i; setsid sleep 99 & '
                '[ $i != 5 ] || echo more >> in; exit $((i == 3))', "-a", "1-8", "-o", "out%a")
    lone.await_jobs()
    lines = [lone.read(f"out{index}").decode().splitlines()[0].split() for index in range(1, 9)]
    assert [line[:-1] for line in lines] == [["given", "0", str(index)] for index in range(1, 9)]
    assert len({line[-1] for line in lines}) > 1, "no sandbox was used twice"
    assert lone.run("sacct", "-nXPo", "State").split() == ["COMPLETED"] * 2 + ["FAILED"] + ["COMPLETED"] * 5
    assert lone.read("in") == b"given\nmore\n" and len(list(lone.folder.glob("made*"))) == 8


def test_listings_have_slurms_fields(cluster):
    write(cluster, {"tasks.conf": "# ranks\n0 echo boss\n2,1 echo 'w %t' %o\n"})
    assert sorted(cluster.script("srun --multi-prog tasks.conf !; srun -n1 false 2>/dev/null; true", "-n", 3)) == [
        "boss !", "w 1 1 !", "w 2 0 !"]
    assert cluster.run("sacct", "-nPj", 1, "-o", "JobID,JobName,NTasks,State,AllocTRES,WorkDir").splitlines() == [
        f"1|job.sh|3|COMPLETED|billing=3,cpu=3,node=2|{cluster.folder}", "1.batch|batch|1|COMPLETED|cpu=3,node=1|",
        "1.0|tasks.conf|3|COMPLETED|cpu=3,node=2|", "1.1|false|1|FAILED|cpu=1,node=1|"]
    job = cluster.run("sbatch", "--parsable", "-d", "after:1+5", "job.sh").strip()
    assert cluster.run("squeue", "-ho", "%Z %o %E %r").split() == [
        str(cluster.folder), f"{cluster.folder}/job.sh", "after:1+5", "Dependency"]
    cluster.run("scontrol", "update", f"JobId={job}", "TimeLimit=90", "JobName=later")
    cluster.run("scontrol", "update", "job", job, "TimeLimit+=30")
    assert cluster.run("squeue", "-hO", "Name:|,TimeLimit:.9;") == "later|  2:00:00;\n"
    assert "not supported" in cluster.refusal("scontrol", "update", f"JobId={job}", "NumCPUs=2")
    assert cluster.run("sinfo", "-hNt", "idle", "-o", "%N").split() == ["peer-1", "peer-2"]
    assert cluster.run("sinfo", "-hNt", "down") == ""
    assert cluster.run("sacctmgr", "-nPs", "list", "user", "format=cluster,account%20") == "warmgrid|default\n"


def test_a_running_job_keeps_its_queue_and_can_get_a_time_limit(lone):
    job = lone.submit("sleep 100")
    eventually(lambda: lone.job(job)["state"] == "RUNNING", "it runs")
    lone.run("queue", "add", "short", "--max-time", "1s")
    assert "no longer pending" in lone.refusal("scontrol", "update", f"JobId={job}", "Partition=short")
    lone.run("scontrol", "update", f"JobId={job}", "TimeLimit=5")
    assert lone.run("squeue", "-ho", "%l") == "5:00\n"


def test_prefer_chooses_a_peer_if_there_is_one(stranger):
    stranger.join("bob", flags=["--feature", "fast"])
    assert [stranger.script("hostname", "--prefer", word) for word in ("fast", "none")] == [["bob"], ["ann"]]


def test_pbs_runs_a_program_on_every_task(cluster):
    cluster.run("qsub", "-W", "block=true", "-l", "nodes=2:ppn=2", "-o", "pbs", "--", "pbsdsh", "-s", "sh", "-c",
                "echo $PBS_VNODENUM'.'$PBS_NODENUM")
    assert cluster.read("pbs").split() == [b"0.0", b"1.0", b"2.1", b"3.1"]
