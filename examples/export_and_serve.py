"""Trains, exports to ONNX, and serves with ONNX Runtime alone. It needs the extra `onnx`. Pass --quick to try it."""

import subprocess
import sys

import kerasrl

agent = kerasrl.PPO(seed=0)
agent.fit("CartPole-v1", 1024 if "--quick" in sys.argv else 50_000)
agent.export("runs/cartpole.onnx")

SERVER = """
import json, sys
import numpy, onnxruntime

session = onnxruntime.InferenceSession("runs/cartpole.onnx")
for line in sys.stdin:
    print(session.run(["action"], {"obs": numpy.float32([json.loads(line)])})[0][0], flush=True)
"""
observation = [0.0, 0.0, 0.1, 0.5]
served = subprocess.run(
    [sys.executable, "-c", SERVER], input=str(observation), text=True, stdout=subprocess.PIPE, check=True
)
print(f"Served action: {served.stdout.strip()}. The agent's: {agent.act(observation)}.")
