"""For Hugging Face: models whose weights are shared, and a callback for Trainer.

model = vrampool.huggingface.from_pretrained(AutoModelForCausalLM, "distilbert/distilgpt2")
Trainer(..., callbacks=[vrampool.huggingface.StepCallback()])
"""

from transformers import TrainerCallback

from vrampool._pretrained import from_pretrained
from vrampool._steps import step, stop_guessing

__all__ = ["StepCallback", "from_pretrained"]


class StepCallback(TrainerCallback):  # type: ignore[misc]
    """Marks the end of each training step, after zero_grad(), and of each evaluation batch."""

    def on_train_begin(self, *_args: object, **_kwargs: object) -> None:
        stop_guessing()

    def on_step_end(self, *_args: object, **_kwargs: object) -> None:
        step()

    def on_prediction_step(self, *_args: object, **_kwargs: object) -> None:
        step()
