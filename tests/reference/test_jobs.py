"""How the ranks of a job start, stop, fail and are refused."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from checkpoints import assert_whole
from conftest import wait_for
from layouts import flags
from parity import SAMPLES, TEN_ADAMW_STEPS, Run, assert_identical_runs
from tiny_models import DROPOUTS, write_model
from torch.distributed import TCPStore

SHORT = TEN_ADAMW_STEPS | {"micro_batch_size": 2, "global_batch_size": 6, "dp_shard_size": 2, "threads": 1}
SHORT |= {"lr_scheduler": "constant", "max_steps": 3}
ENDLESS = SHORT | {"max_steps": 10**9}


@pytest.fixture(autouse=True)
def model_with_dropout(job):
    write_model(job.model, "gpt2", **DROPOUTS["gpt2"])


@pytest.fixture
def mpirun(programs):
    return [programs / "mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]


@pytest.fixture
def two_ranks(drover, mpirun):
    """Runs two ranks, the second with further flags and behind a prefix such as `env`."""

    def run(config, *, prefix=(), more=(), code=0):
        first = ["-n", 1, drover.programs / "drover", "train", config]
        return drover("train", config, *more, launcher=[*mpirun, *first, ":", "-n", 1, *prefix], code=code)

    return run


def ranks_in(folder):
    """The process of each living rank that works there."""
    ranks = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            variables = dict(entry.partition("=")[::2] for entry in (process / "environ").read_text().split("\0"))
            if "PMIX_RANK" in variables and (process / "cwd").readlink() == folder:
                ranks[int(variables["PMIX_RANK"])] = int(process.name)
    return ranks


def assert_no_rank_is_left(folder):
    for _ in range(100):
        if not ranks_in(folder):
            return
        time.sleep(0.1)
    pytest.fail(f"still there: {ranks_in(folder)}")


@pytest.fixture
def endless(job, drover):
    """Starts a job of two ranks, and gives it with its run once it is training."""

    def start(launcher=(), **settings):
        run = Run(job.new_path("out"))
        config = job.config(**ENDLESS | settings, output_dir=run.output)
        process = drover.start("train", config, *([] if launcher else ["--nproc", 2]), launcher=launcher)
        wait_for(process, "Training 2/")
        return process, run

    return start


def errors_of(process):
    lines = [line for line in process.stderr if not line.startswith("Training")]
    process.wait()
    return lines


def test_one_rank_tokenizes_and_reports_and_mpirun_gives_the_same(job, drover, mpirun):
    settings = SHORT | {"global_batch_size": None, "gradient_accumulation_steps": 2, "output_dir": "a: -n --out"}
    launched = drover("train", job.config(**settings), "--nproc", 2, "--output-dir", ":")
    assert launched.stderr.count("samples, built") == launched.stderr.count("Training 3/3") == 1
    assert "batch size: 8" in launched.stderr
    drover("train", job.config(**settings), launcher=[*mpirun, "-n", 2])
    assert_identical_runs(Run(job.folder / "a: -n --out"), Run(job.folder / ":"))
    assert "already started" in drover("train", job.config(), "--nproc", 2, launcher=[*mpirun, "-n", 2], code=2).stderr


def test_the_cores_are_shared_out(job):
    threads = [
        int(
            job.train(*launch, **SHORT | {"threads": None, "dp_shard_size": None})
            .stderr.split(" threads")[0]
            .split()[-1]
        )
        for launch in ([], ["--nproc", 2])
    ]
    assert threads[1] == (threads[0] if "OMP_NUM_THREADS" in os.environ else max(1, threads[0] // 2))


def test_bad_input_is_told_once(job):
    message = job.train("--nproc", 2, code=2, **SHORT, warmup_stpes=5).stderr
    assert len(message.splitlines()) == 1 and "Did you mean `warmup_steps`?" in message
    message = job.train("--nproc", 2, code=3, **SHORT, memory_limit="50MiB").stderr
    assert message.count("each rank needs") == 1


def torchrun(ranks):
    return [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}", "--no-python"]


def test_torchrun_starts_the_same_job(job, drover):
    result = drover("train", job.config(**SHORT, output_dir="out"), launcher=torchrun(2))
    assert "2 ranks on 1 host" in result.stderr
    assert_identical_runs(Run(job.folder / "out"), job.train("--nproc", 2, **SHORT))


def threads_of(result):
    return int(result.stderr.split(" threads")[0].split()[-1])


def test_torchruns_one_thread_for_each_worker_is_set_aside(job, drover, monkeypatch):
    """The two ranks count as being on two hosts, so each takes all cores."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    alone = threads_of(job.train(threads=None))
    if alone == 1 or psutil.cpu_count(logical=False) != psutil.cpu_count():
        pytest.skip("this needs several cores, each of which is one thread")
    worker = {"OMP_NUM_THREADS": "1", "LOCAL_WORLD_SIZE": "2"}
    for variables, threads in ((worker | {"TORCHELASTIC_RUN_ID": "a"}, alone), (worker, 1)):
        config = job.config(**SHORT | {"threads": None}, output_dir=job.new_path("out"))
        first, second = start_by_hand(drover, config, lambda rank, given=variables: given | {"GROUP_RANK": str(rank)})
        assert f"CPU, {threads} threads" in first.communicate()[1] and second.wait() == 0


def test_a_cpu_quota_bounds_the_threads(job, drover, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    groups = job.folder / "groups"
    (groups / "cpu").mkdir(parents=True)
    files = {"cpu.max": "150000 100000", "cpu/cpu.cfs_quota_us": "150000", "cpu/cpu.cfs_period_us": "100000"}
    for name, text in files.items():
        (groups / name).write_text(text)
    container = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /sys/fs/cgroup && exec "$@"', groups]
    if subprocess.run([*container, "true"], capture_output=True).returncode != 0:
        pytest.skip("a mount namespace cannot be made here")
    for threads, expected in ((None, 1), (2, 2)):
        config = job.config(threads=threads, output_dir=job.new_path("out"))
        assert threads_of(drover("train", config, launcher=container)) == expected


def test_ranks_meet_again_in_a_store_that_earlier_attempts_have_used(job, drover):
    """torchrun keeps its store, and a host whose workers did not fail does not count the restart."""
    store = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    agent = {"MASTER_PORT": str(store.port), "TORCHELASTIC_USE_AGENT_STORE": "True"}

    def attempt(restarts, **settings):
        config = job.config(**settings, output_dir=job.new_path("out"))
        return start_by_hand(drover, config, lambda rank: agent | {"TORCHELASTIC_RESTART_COUNT": restarts[rank]})

    ranks = attempt("00", **ENDLESS)
    wait_for(ranks[0], "Training")
    for rank in ranks:
        rank.kill()
        rank.wait()
    for restarts in ("01", "00"):
        first, second = attempt(restarts, **SHORT, ddp_timeout=30)
        assert "Training 3/3" in first.communicate()[1] and (first.returncode, second.wait()) == (0, 0)


@pytest.mark.parametrize(
    ("stop", "options"), [(signal.SIGTERM, []), (signal.SIGUSR1, ["--signals-to-handle=SIGTERM,SIGINT,SIGUSR1"])]
)
def test_a_signal_that_torchrun_passes_on_saves(endless, stop, options):
    process, run = endless([*torchrun(2), *options])
    process.send_signal(stop)
    assert sum(f"Stopped by signal {stop.value}" in line for line in errors_of(process)) == 1
    assert run.checkpoints() == run.column("step")[-1:]


def test_gpus_meet_under_torchrun(job, drover, mock):
    result = drover("train", job.config(**SHORT, output_dir="out"), launcher=torchrun(2))
    assert "cuda, fp32" in result.stderr
    assert_identical_runs(Run(job.folder / "out"), job.train("--nproc", 2, **SHORT))


def start_by_hand(drover, config, variables_of=lambda rank: {}):
    """Two ranks with torchrun's variables and no launcher, so that rank 0 serves the store."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    job = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    return [drover.start("train", config, env=job | {"RANK": str(rank)} | variables_of(rank)) for rank in range(2)]


def test_bad_input_is_told_once_through_the_store(job, drover):
    ranks = start_by_hand(drover, job.config(**SHORT, warmup_stpes=5))
    assert ["warmup_steps" in rank.communicate()[1] for rank in ranks] == [True, False]
    assert [rank.returncode for rank in ranks] == [2, 2]


def test_the_store_carries_the_heartbeat(job, drover):
    first, second = start_by_hand(drover, job.config(**ENDLESS, ddp_timeout=1))
    wait_for(first, "Training")
    second.kill()
    assert "Rank 1 has shown no sign of life" in first.communicate()[1] and first.returncode == 1


def test_a_world_size_without_an_address_is_refused(job, drover):
    result = drover("train", job.config(**SHORT), env={"WORLD_SIZE": "2", "RANK": "0"}, code=2)
    assert "MASTER_ADDR" in result.stderr


def test_slurm_starts_ranks_only_with_srun_and_pmix(job, drover):
    config = job.config(**SHORT | {"dp_shard_size": None})
    assert "srun --mpi=pmix" in drover("train", config, env={"SLURM_STEP_NUM_TASKS": "2"}, code=2).stderr
    assert "Layout" not in drover("train", config, env={"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}).stderr


@pytest.fixture
def slurm_shell():
    """The variables within `srun -n 2 --pty bash`, whose task is a process on a terminal."""
    keyboard, terminal = os.openpty()
    with subprocess.Popen(["cat"], stdin=terminal) as task:
        step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0", "SLURM_JOB_ID": "7", "SLURM_PTY_PORT": "40000"}
        yield step | {"SLURM_TASK_PID": str(task.pid)}
        task.kill()
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize("plugin", [{}, {"PMIX_RANK": "0", "PMIX_NAMESPACE": "slurm.pmix.7.0"}, {"PMI_SIZE": "2"}])
def test_a_shell_from_srun_is_no_launcher(job, drover, slurm_shell, plugin):
    def train(*flags):
        config = job.config(**SHORT | {"dp_shard_size": None}, output_dir=job.new_path("out"))
        return drover("train", config, *flags, env=slurm_shell | plugin).stderr

    assert "Layout" not in train()
    assert "2 ranks on 1 host" in train("--nproc", 2)


def test_ranks_that_are_started_from_that_shell_are_still_ranks(job, drover, slurm_shell):
    config = job.config(**SHORT, output_dir="out")
    # As tasks of a further srun: the program itself, and a script around it.
    for script in ('SLURM_TASK_PID=$$ exec "$@"', 'SLURM_TASK_PID=$$ "$@"; exit $?'):
        result = drover("train", config, env=slurm_shell, launcher=["sh", "-c", script, "sh"], code=2)
        assert "srun --mpi=pmix" in result.stderr
    first, second = start_by_hand(drover, config, lambda _: slurm_shell | {"PMIX_RANK": "0"})
    assert "2 ranks on 1 host" in first.communicate()[1] and second.wait() == 0


@pytest.mark.parametrize(
    ("launch", "words"),
    [
        (["--nproc", 3], "takes a multiple of 2 ranks, and the job has 3. Start 2 ranks with `--nproc 2`, or use"),
        (flags("pipeline3 shard1"), "the model has 2 blocks. Use one of the nearest layouts that work: "),
        (
            flags("tensor6 shard1"),
            "allow at most 5. Use one of the nearest layouts that work: dp_replicate_size: 2, tensor",
        ),
    ],
)
def test_an_impossible_layout_lists_the_nearest_that_work(job, launch, words):
    message = job.run("plan", *launch, code=2, **SHORT).stderr
    assert words in message
    for layout in message.split("that work: ")[1].strip(".\n").split("; or "):
        keys = dict(pair.split(": ") for pair in layout.split(", "))
        job.plan("--nproc", launch[1], **SHORT | {"dp_shard_size": None} | keys)


def test_a_layout_is_never_substituted(job):
    assert "takes a multiple of 2 ranks, and the job has 1" in job.refusal(**SHORT)


def test_the_plan_shows_what_each_rule_matched(job):
    rules = [
        {"match": r".*\.0\.mlp\..*weight", "placement": "replicate"},
        {"match": "lm_head.weight", "placement": "replicate"},
    ]
    plain, ruled = job.plan(**SHORT), job.plan(**SHORT, partition_rules=rules)
    assert [rule["tensors"] for rule in ruled["partition_rules"]] == [
        ["transformer.h.0.mlp.c_fc.weight", "transformer.h.0.mlp.c_proj.weight"],
        ["transformer.wte.weight"],
    ]
    assert ruled["breakdown"]["optimizer"] - plain["breakdown"]["optimizer"] == 8 * 60 * (76 + 33)
    assert "replicates 2 tensors" in job.run("plan", **SHORT, partition_rules=rules).stdout
    idle = job.refusal(partition_rules=[{"match": "h.*.weight", "placement": "shard"}])
    assert "matches nothing" in idle and "the nearest is `transformer." in idle


def test_ranks_that_differ_are_refused(job, two_ranks):
    config = job.config(**SHORT | {"datasets": [{"path": "rows.jsonl"}]}, output_dir=job.folder / "out")
    elsewhere = job.folder / "elsewhere"
    elsewhere.mkdir()
    for folder, samples in ((job.folder, SAMPLES), (elsewhere, SAMPLES[1:])):
        shutil.copy(job.dataset(samples)[0]["path"], folder / "rows.jsonl")
    assert "rank 1 differs from rank 0's in `seed`" in two_ranks(config, more=["--seed", 1], code=2).stderr
    assert "training data of rank 1 differs" in two_ranks(config, prefix=["-wdir", elsewhere], code=2).stderr
    unshared = job.config(**SHORT, output_dir="relative")
    refusal = two_ranks(unshared, prefix=["-wdir", elsewhere], code=2).stderr
    assert "rank 1 does not see the `output_dir`" in refusal and "Model:" not in refusal


def fault(drover, what):
    return ["env", f"LD_PRELOAD={drover.programs / 'libfaults.so'}", f"FAULT={what}"]


def test_a_save_that_outlasts_the_timeout_succeeds(job, drover, two_ranks):
    run = Run(job.new_path("out"))
    two_ranks(
        job.config(**SHORT, output_dir=run.output, ddp_timeout=2, save_steps=2), prefix=fault(drover, "fsync slow")
    )
    assert run.checkpoints() == [2, 3]


def test_a_write_that_fails_on_one_rank_ends_all(job, drover, two_ranks):
    run = job.train("--nproc", 2, **SHORT, save_steps=3)
    config = job.config(**SHORT | {"max_steps": 5}, output_dir=run.output, save_steps=3, resume_from_checkpoint=True)
    message = two_ranks(config, prefix=fault(drover, "fsync full"), code=1).stderr
    assert message.count("error: ") == 1 and "error: rank 1: " in message and "No space left" in message
    assert run.checkpoints() == [3]
    assert_whole(run.output / "checkpoint-3")


@pytest.mark.parametrize(
    ("target", "stop"), [("launcher", signal.SIGINT), ("rank", signal.SIGTERM), ("mpirun", signal.SIGUSR1)]
)
def test_a_signal_makes_all_ranks_save_one_step(job, endless, mpirun, target, stop):
    process, run = endless([*mpirun, "-n", 2] if target == "mpirun" else ())
    os.kill(ranks_in(job.folder)[1] if target == "rank" else process.pid, stop)
    assert sum("Stopped by signal" in line for line in errors_of(process)) == 1
    assert process.returncode == 128 + stop and run.checkpoints() == run.column("step")[-1:]
    settings = SHORT | {"max_steps": run.checkpoints()[0] + 1}
    resumed = job.train("--nproc", 2, **settings, output_dir=run.output, resume_from_checkpoint=True)
    assert_identical_runs(resumed, job.train("--nproc", 2, **settings))


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=lambda stop: stop.name)
def test_a_signal_to_every_process_of_a_job_still_saves(job, drover, stop):
    """As systemd and schedulers send it. The save takes far longer than mpirun would leave the ranks."""
    run = Run(job.new_path("out"))
    slow_save = {"LD_PRELOAD": str(drover.programs / "libfaults.so"), "FAULT": "pwrite slow"}
    process = drover.start("train", job.config(**ENDLESS, output_dir=run.output), "--nproc", 2, env=slow_save)
    wait_for(process, "Training 2/")
    ranks = ranks_in(job.folder)
    mpirun = int(Path(f"/proc/{ranks[0]}/stat").read_text().split()[3])
    for target in (mpirun, *ranks.values(), process.pid):
        os.kill(target, stop)
    errors_of(process)
    assert process.returncode == 128 + stop and run.checkpoints() == run.column("step")[-1:]


def test_rules_for_an_adapter_do_not_stop_an_evaluation_without_it(job):
    rules = [{"match": r".*\.lora_[AB]\.weight", "placement": "replicate"}]
    assert job.evaluate(adapter="lora", partition_rules=rules) == job.evaluate()


def test_a_plan_for_the_configs_own_layout_checks_the_disk(job):
    assert "does not fit on disk" in job.run("plan", code=3, **ENDLESS, save_steps=1).stderr


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_lost_to_signal_9_is_named_beside_the_plan(job, endless, rank):
    process, _ = endless()
    os.kill(ranks_in(job.folder)[rank], signal.SIGKILL)
    (message,) = errors_of(process)
    assert message.startswith(f"error: Rank {rank} was killed by signal 9 (Killed) at step ") and ", while " in message
    assert "ran out of memory. The plan was " in message and process.returncode == 1
    assert_no_rank_is_left(job.folder)


def test_under_another_launcher_a_lost_rank_is_named_by_its_neighbour(job, endless, mpirun):
    process, _ = endless([*mpirun, "-n", 2])
    ranks = ranks_in(job.folder)
    # As when mpirun has lost rank 1, but without its half second until SIGKILL.
    os.kill(ranks[1], signal.SIGSTOP)
    os.kill(ranks[0], signal.SIGTERM)
    message = wait_for(process, "Rank 1 seems to have died ")
    assert "died at step " in message
    os.kill(ranks[1], signal.SIGKILL)
    assert process.wait() != 0


def test_a_frozen_rank_ends_the_job(job, endless):
    process, _ = endless(ddp_timeout=2, dp_shard_size=None, pipeline_parallel_size=2)
    os.kill(ranks_in(job.folder)[1], signal.SIGSTOP)
    (message,) = errors_of(process)
    assert "Rank 1 has shown no sign of life" in message and "at step " in message and ", while " in message
    assert process.returncode == 1
    assert_no_rank_is_left(job.folder)


def test_a_job_that_is_suspended_as_a_whole_goes_on(job, endless):
    process, _ = endless(ddp_timeout=2)
    for change in (signal.SIGSTOP, signal.SIGCONT):
        for rank in ranks_in(job.folder).values():
            os.kill(rank, change)
        time.sleep(3 if change == signal.SIGSTOP else 0.5)
    process.terminate()
    assert not [line for line in errors_of(process) if "error" in line] and process.returncode == 143


@pytest.mark.parametrize("launcher", ["own", "mpirun"])
def test_no_rank_outlives_its_launcher(job, endless, mpirun, launcher):
    process, _ = endless([*mpirun, "-n", 2] if launcher == "mpirun" else ())
    assert len(ranks_in(job.folder)) == 2
    process.kill()
    assert_no_rank_is_left(job.folder)


@pytest.fixture
def two_hosts():
    """Two network namespaces joined by a cable: the name of each, by its address."""
    hosts = {f"10.213.0.{number}": f"drover-{os.getpid()}-{number}" for number in (1, 2)}
    first, second = hosts.values()
    commands = [f"netns add {name}" for name in hosts.values()]
    commands.append(f"link add wire netns {first} type veth peer name wire netns {second}")
    for address, name in hosts.items():
        commands += [
            f"-n {name} {change}"
            for change in (f"addr add {address}/24 dev wire", "link set wire up", "link set lo up")
        ]
    try:
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"network namespaces cannot be made here: {getattr(error, 'stderr', error)}")
    else:
        yield hosts
    finally:
        for name in hosts.values() if shutil.which("ip") else ():
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def test_a_job_runs_across_two_hosts_over_tcp(job, drover, mpirun, two_hosts):
    first, second = two_hosts.values()
    remote_shell = job.folder / "remote-shell"
    remote_shell.write_text(
        f'#!/bin/sh\nshift\nexec ip netns exec {second} unshare --uts sh -c "hostname {second}; $*"\n'
    )
    remote_shell.chmod(0o755)
    launcher = ["ip", "netns", "exec", first, *mpirun, "--prtemca", "plm_ssh_agent", remote_shell]
    launcher += [
        "--host",
        ",".join(f"{address}:2" for address in two_hosts),
        "--mca",
        "pml",
        "ob1",
        "--mca",
        "btl",
        "self,sm,tcp",
    ]
    settings = SHORT | {"dp_shard_size": None, "fsdp": "hybrid_shard", "save_steps": 2}
    run = Run(job.new_path("out"))
    log = drover("train", job.config(**settings, output_dir=run.output), launcher=launcher).stderr
    assert "4 ranks on 2 hosts; dp_replicate_size: 2, dp_shard_size: 2" in log
    assert_identical_runs(run, job.train(*flags("replicate2 shard2"), **settings))
    traffic = json.loads(subprocess.check_output(["ip", "-n", second, "-s", "-j", "link", "show", "wire"]))
    assert traffic[0]["stats64"]["rx"]["bytes"] > 3 * 4 * 56_000  # The gradients of three steps.
