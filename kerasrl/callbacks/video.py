"""Records an episode as an animated GIF."""

import io
import os
from pathlib import Path
from typing import Any

import gymnasium as gym
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary

from kerasrl.callbacks.callback import Callback
from kerasrl.callbacks.tensorboard import TensorBoard
from kerasrl.saving import atomic_path
from kerasrl.utils import checks
from kerasrl.utils.nest import Batch


class Video(Callback):
    """Films the first env's first greedy episode. That env needs `render_mode="rgb_array"`.

    In `evaluate` it writes `path`. In `fit` it films the validation env, for TensorBoard's Images tab.

    Args:
        path: A `.gif` file. In `fit` it holds the latest film, and is optional.
        every: In `fit`, the epochs between films.
        max_frames: The film stops after this many steps.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None, every: int = 5, max_frames: int = 500) -> None:
        super().__init__()
        self.path = None if path is None else Path(path)
        if self.path and self.path.suffix != ".gif":
            raise ValueError(f"A video's name must end in .gif, but it is {os.fspath(self.path)!r}.")
        self.every, self.max_frames = checks.whole(1)("every", every), checks.whole(1)("max_frames", max_frames)
        self.frames: list[Image.Image] = []
        self.due = self.filming = False

    def on_train_begin(self, logs: Any = None) -> None:
        if not self.params["validation"]:
            raise ValueError("Video films validation episodes. Pass validation_env, with render_mode='rgb_array'.")

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.due = epoch % self.every == 0 or epoch + 1 == self.params["epochs"]

    def validation_twin(self) -> Callback | None:
        self.frames, self.filming = [], self.due
        return self if self.due else None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.frames:
            width, height = self.frames[0].size
            image = Summary.Image(height=height, width=width, encoded_image_string=self._save())
            for board in self.params["callbacks"]:
                if isinstance(board, TensorBoard):
                    board.write([Summary.Value(tag="validation/video", image=image)])

    def on_test_begin(self, logs: Any = None) -> None:
        if not self.path:
            raise ValueError("In evaluate, Video needs a path, as in Video('episode.gif').")
        self.frames, self.filming = [], True

    def on_test_end(self, logs: Any = None) -> None:
        self._save()

    def on_episode_start(self, env_index: int, logs: dict[str, Any]) -> None:
        if env_index == 0:
            self._shoot()

    def on_step_end(self, timestep: int, transitions: Batch) -> None:
        self._shoot()

    def on_episode_end(self, env_index: int, logs: dict[str, Any]) -> None:
        self.filming &= env_index != 0

    def _shoot(self) -> None:
        if self.filming and len(self.frames) < self.max_frames:
            env = self.model.env
            if env.render_mode != "rgb_array":
                raise ValueError("Video needs an env made with render_mode='rgb_array'.")
            picture = env.render()
            self.frames.append(Image.fromarray(picture[0] if isinstance(env, gym.vector.VectorEnv) else picture))
            self.frames[-1].thumbnail((400, 400))
            self.milliseconds = max(20, 1000 // env.metadata.get("render_fps", 30))

    def _save(self) -> bytes:
        (first, *others), buffer = self.frames, io.BytesIO()
        first.save(buffer, "GIF", save_all=True, append_images=others, duration=self.milliseconds, loop=0)
        if self.path:
            with atomic_path(self.path) as draft:
                draft.write_bytes(buffer.getvalue())
        return buffer.getvalue()
