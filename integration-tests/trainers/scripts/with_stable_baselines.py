"""Trains DQN on CartPole, and resumes from the three files of the highest step in its folder."""

from pathlib import Path

from progress import report
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

STEPS = 1000
SAVE_EVERY = 200


class ReportProgress(BaseCallback):
    def _on_step(self) -> bool:
        if self.num_timesteps % SAVE_EVERY == 0:
            report(f"reached step {self.num_timesteps}")
        return True


def load_or_create() -> DQN:
    env = make_vec_env("CartPole-v1", seed=0)
    saved = [int(path.name.split("_")[2]) for path in Path("out").glob("rl_model_*_steps.zip")]
    if not saved:
        return DQN("MlpPolicy", VecNormalize(env), buffer_size=STEPS, seed=0)
    step = max(saved)
    normalized = VecNormalize.load(f"out/rl_model_vecnormalize_{step}_steps.pkl", env)
    model = DQN.load(f"out/rl_model_{step}_steps.zip", normalized)
    model.load_replay_buffer(f"out/rl_model_replay_buffer_{step}_steps.pkl")
    return model


def main() -> None:
    model = load_or_create()
    report(f"starting from step {model.num_timesteps}, {model.replay_buffer.size()} transitions")
    saver = CheckpointCallback(SAVE_EVERY, "out", save_replay_buffer=True, save_vecnormalize=True)
    model.learn(STEPS - model.num_timesteps, [saver, ReportProgress()], reset_num_timesteps=False)
    model.save("out/dqn_cartpole")
    report(f"finished at step {model.num_timesteps}")


if __name__ == "__main__":
    main()
