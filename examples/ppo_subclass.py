"""PPO with a loss term and an update rule of your own. Pass --quick for a short run."""

import sys

import keras
from keras import ops

import kerasrl
from kerasrl.agents import PPOPolicy
from kerasrl.schedules import LinearSchedule


@keras.saving.register_keras_serializable("examples")
class SmoothPPO(PPOPolicy):
    def loss(self, batch):
        """Also penalises changes of the mean action between steps, for gentler control."""
        loss, aux = super().loss(batch)
        now, then = (self.action_distribution(batch, prefix).mean for prefix in ("", "next_"))
        jerk = ops.mean(ops.square(then - now))
        return loss + self.coefficient("smoothness") * jerk, {**aux, "jerk": jerk}

    def apply_gradients_fn(self, optimizer, grads_and_vars):
        """Centres each kernel's gradient before the step."""
        centred = [(g - ops.mean(g, axis=0) if len(g.shape) == 2 else g, v) for g, v in grads_and_vars]
        super().apply_gradients_fn(optimizer, centred)


smoothness = LinearSchedule(50_000, initial_p=0.0, final_p=0.02)
agent = kerasrl.PPO(policy_class=SmoothPPO, policy_config={"smoothness": smoothness}, seed=0)
history = agent.fit("Pendulum-v1", 2048 if "--quick" in sys.argv else 200_000)
print("Squared change of action per step:", history.history["jerk"][-1])
agent.evaluate("Pendulum-v1")
