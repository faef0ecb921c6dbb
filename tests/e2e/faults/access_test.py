"""What an invited user may read, store and run."""
import os

import pytest

import warmgrid
from pools import eventually, rows_of, size_of_app


def assert_shut_out(user):
    assert "not shared" in user.refusal("get", "fruit", "-o", "-")
    assert "not shared" in user.refusal("exec", "fruit", "--", "cat")
    with user.connect() as grid, pytest.raises(warmgrid.Error, match="not shared"):
        grid.dataset("fruit")
    assert "fruit" not in user.run("ls") and "fruit" not in user.datasets()


def assert_let_in(user):
    assert user.get("fruit") == rows_of("fruit")
    assert user.run("exec", "fruit", "--", "cat").encode() == rows_of("fruit")
    assert "fruit" in user.datasets()


def test_the_founder_computes_on_any_dataset_also_with_a_new_key(lone):
    lone.put("own")
    lone.user("ann").put("fruit")
    assert_let_in(lone)
    assert "your own user key" in lone.attempt("keys", "revoke", "user").stderr
    lone.run("up")
    assert lone.run("exec", "own", "--", "cat").encode() == rows_of("own")


@pytest.mark.parametrize("with_whom", [["bob"], []], ids=["one", "all"])
def test_a_dataset_is_its_owners_until_it_is_shared(lone, with_whom):
    def assert_shared():
        assert_let_in(bob)
        (assert_shut_out if with_whom else assert_let_in)(cy)

    ann, bob, cy = map(lone.user, ("ann", "bob", "cy"))
    ann.put("fruit")
    assert_shut_out(bob)
    ann.run("share", "fruit", *with_whom)
    assert_shared()
    lone.restart()
    assert_shared()
    ann.put("fruit", shards=2)
    assert_shared()

    ann.run("unshare", "fruit", *with_whom)
    assert_shut_out(bob)
    lone.restart()
    assert_shut_out(bob)
    assert_shut_out(cy)
    assert_let_in(ann)


def test_each_invited_user_has_a_share_of_the_coordinators_disk(lone):
    def putting(user, name, mebibytes):
        return "put", name, user.write(name, os.urandom(mebibytes << 20)), "--format", "records:1024"

    lone.run("up", "--user-disk", "8MiB")
    ann, bob = lone.user("ann"), lone.user("bob")
    ann.run(*putting(ann, "first", 5))
    second = putting(ann, "second", 5)
    assert "share" in ann.refusal(*second)
    bob.run(*putting(bob, "small", 5))
    assert "share" in bob.refusal(*putting(bob, "large", 12))
    lone.run(*putting(lone, "larger", 16))
    ann.run("rm", "first")
    eventually(lambda: ann.attempt(*second).returncode == 0, "there is room again")


def test_local_peers_give_the_network_to_the_founders_jobs_alone(lone):
    ann = lone.user("ann")
    job = ann.submit("echo ran", "-C", "network", "-o", "out")
    lone.submit("echo ran", "-C", "network", "-o", "out", "--wait")
    assert lone.read("out") == b"ran\n"
    assert ann.job(job)["state"] == "PENDING"
    eventually(lambda: "founder" in ann.run("job", "ls"), "the job says why it waits")
    assert not ann.read("out")


def test_local_peers_with_no_sandbox_work_for_the_founder_alone(lone):
    ann = lone.user("ann")
    ann.put("fruit")
    lone.put("nuts")
    broken = lone.top / "bin/bwrap"
    broken.parent.mkdir()
    broken.write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2\nexit 1\n")
    broken.chmod(0o755)
    lone.restart(PATH=f"{broken.parent}:/usr/bin:/bin")

    lone.run("exec", "nuts", "--", "touch", lone.folder / "trace")
    assert (lone.folder / "trace").exists()
    end = ann.attempt("exec", "fruit", "--timeout", "2s", "--", "touch", ann.folder / "trace")
    assert not (ann.folder / "trace").exists()
    assert end.returncode != 0


def test_the_founder_sees_and_reads_a_private_dataset(lone):
    lone.user("ann").put("fruit")
    assert "fruit" in lone.datasets() and lone.get("fruit") == rows_of("fruit")


def test_every_user_has_an_executor(lone):
    for user in lone.user("ann"), lone.user("bob"), lone:
        with user.connect() as grid, grid.executor(1) as executor:
            assert executor.submit(pow, 2, 5).result() == 32


def test_fetched_results_make_room_for_more(lone):
    lone.run("up", "--user-disk", size_of_app("runner") + 17 * 2**20)
    ann = lone.user("ann")
    ann.submit("head -c 3000000 /dev/urandom > data-$SLURM_ARRAY_TASK_ID", "--array", "1-12%1")
    ann.await_jobs(60)  # under a sanitizer, each takes two seconds to start
    assert len(list(ann.folder.glob("data-*"))) == 12


def test_the_users_share_does_not_bind_the_founders_job_on_a_joined_peer(pool):
    pool.run("up", "--user-disk", "4MiB")
    pool.join("pc")
    pool.submit("head -c 30000000 /dev/urandom > data")
    pool.await_jobs()
    assert len(pool.read("data")) == 30_000_000
