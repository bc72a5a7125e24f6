"""One model is trained, its machine is lost, and the same command goes on from the last save."""


def names(folder, glob="*"):
    return sorted(path.name for path in folder.glob(glob))


def test_lightning_resumes_from_last_after_the_best_has_stopped(job):
    job.configure("--keep 2", "with_lightning.py")
    job.run_until("reached step 8")
    job.wait_until_stored("lightning_logs/version_0/checkpoints/last.ckpt")
    job.run_until("reached step 24")
    checkpoints = job.out / "lightning_logs/version_0/checkpoints"
    assert names(checkpoints) == ["epoch=1-step=8.ckpt", "last.ckpt"]
    job.wait_until_stored("lightning_logs/version_0/checkpoints/last.ckpt")
    job.lose_machine()

    job.run_until("reached step 36")
    assert job.reported("starting") == ["starting from step 24"]
    job.wait_until_stored("lightning_logs/version_1/checkpoints/last.ckpt")
    job.lose_machine()

    job.run_to_the_end()
    assert job.reported("starting") == ["starting from step 36"]
    assert job.reported("finished") == ["finished at step 48"]


def test_stable_baselines_resumes_with_its_replay_buffer_and_statistics(job):
    job.configure("--keep 1", "with_stable_baselines.py")
    for step in 200, 600:
        job.run_until(f"reached step {step}")
        assert len(names(job.out, f"*_{step}_steps.*")) == 3
        job.wait_until_stored(f"*_{step}_steps.*")
    job.lose_machine()

    job.run_to_the_end()
    # The callback saves before the transition of its own step is added to the buffer.
    assert job.reported("starting") == ["starting from step 600, 599 transitions"]
    assert job.reported("finished") == ["finished at step 1000"]
    final = "dqn_cartpole.zip"
    assert (job.restore() / final).read_bytes() == (job.out / final).read_bytes()
    assert names(job.restore("--all"), "*_[26]00_steps.*") == []


def test_xgboost_resumes_from_its_last_model(job):
    job.configure("--keep 2 --resume-arg=--resume={}", "with_xgboost.py")
    job.run_until("reached round 35")
    job.wait_until_stored("model_30.ubj")
    job.lose_machine()

    job.run_to_the_end()
    # The number in the name counts from 0, so model_30 has 31 rounds.
    assert job.reported("starting") == ["starting from round 31"]
    assert job.reported("finished") == ["finished at round 60"]
    assert (job.restore() / "final.json").read_bytes() == (job.out / "final.json").read_bytes()


def test_timm_resumes_from_last_after_the_top_two_have_stopped(job):
    job.configure("--keep 2", "with_timm.py")
    job.run_until("reached epoch 2")
    job.wait_until_stored("last.pth.tar")
    job.run_until("reached epoch 6")
    assert names(job.out, "checkpoint-*") == ["checkpoint-0.pth.tar", "checkpoint-1.pth.tar"]
    best = (job.out / "model_best.pth.tar").read_bytes()
    job.wait_until_stored("last.pth.tar")
    job.lose_machine()

    job.run_to_the_end()
    assert job.reported("starting") == ["starting from epoch 6"]
    assert job.reported("finished") == ["finished, and the best epoch is 1"]
    assert (job.out / "model_best.pth.tar").read_bytes() == best


def test_deepspeed_resumes_from_what_latest_names(job):
    # These are the variables that DeepSpeed's launcher would set.
    job.configure(
        "--keep 1",
        "with_deepspeed.py",
        DS_ACCELERATOR="cpu",
        RANK="0",
        LOCAL_RANK="0",
        WORLD_SIZE="1",
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT="29500",
        GLOO_SOCKET_IFNAME="lo",
    )
    job.run_until("reached step 12")
    job.wait_until_stored("global_step10/*", "latest")
    job.lose_machine()

    job.run_to_the_end()
    assert job.reported("starting") == ["starting from step 10"]
    assert job.reported("finished") == ["finished at step 20"]
    assert (job.restore() / "latest").read_text() == "global_step20"
