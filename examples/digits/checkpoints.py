"""Saves the weights with Orbax, now and then and when the pod is about to go."""

import os
import sys

import orbax.checkpoint as ocp

EVERY = 20


class Checkpoints:
    def __init__(self, folder):
        options = ocp.CheckpointManagerOptions(
            save_interval_steps=EVERY,
            max_to_keep=2,
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,  # of a save that the pod's end cut short
        )
        folder = folder if "://" in folder else os.path.abspath(folder)
        self.manager = ocp.CheckpointManager(folder, options=options)

    def restore(self, weights):
        """The last step that was saved and its weights; with none, 0 and these weights."""
        step = self.manager.latest_step()
        if step is None:
            return 0, weights
        return step, self.manager.restore(step, args=ocp.args.StandardRestore(weights))

    def after_step(self, step, weights):
        # On SIGTERM, JAX has all hosts agree on one step, at which the manager saves out of turn.
        self.manager.save(step, args=ocp.args.StandardSave(weights))
        if self.manager.reached_preemption(step):
            sys.exit(f"saved step {step} before stopping")
