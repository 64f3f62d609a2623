"""Usage: framework_trainer.py huggingface|lightning|accelerate STEPS|endless WIDTH BATCH

Trains a GPT-2 from random weights, as that framework's users do. It knows nothing of vrampool.
It prints "ready", trains once its input is closed, and prints a line of JSON. With `endless`
it trains at once, and stops when its input is closed.
"""

import json
import os
import select
import sys
import tempfile

import torch
import transformers
from torch.utils.data import DataLoader

WORDS, LENGTH = 16384, 128
ENDLESS = sys.argv[2] == "endless"
STEPS = 20_000 if ENDLESS else int(sys.argv[2])
WIDTH, BATCH = map(int, sys.argv[3:])


def start_with_the_others():
    if not ENDLESS:
        print("ready", flush=True)
        sys.stdin.read()


def told_to_stop():
    """The time-out spares a core, since simulated kernels take no time."""
    return ENDLESS and bool(select.select([sys.stdin], [], [], 0.05)[0])


def huggingface(model, text):
    class Stop(transformers.TrainerCallback):
        def on_step_end(self, _arguments, _state, control, **_):
            control.should_training_stop |= told_to_stop()

    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=BATCH,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        make_trainer = transformers.Trainer
        start_with_the_others()
        make_trainer(model, arguments, train_dataset=text, callbacks=[Stop()]).train()


def lightning(model, text):
    from lightning import LightningModule, Trainer
    from lightning.pytorch.plugins.environments import LightningEnvironment

    class Module(LightningModule):
        def training_step(self, batch, _index):
            return self.model(**batch).loss

        def on_train_batch_end(self, *_):
            self.trainer.should_stop = told_to_stop()

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    module = Module()
    module.model = model
    # Left to detect a cluster, Lightning starts MPI wherever mpi4py is installed.
    trainer = Trainer(max_epochs=1, barebones=True, plugins=[LightningEnvironment()])
    start_with_the_others()
    trainer.fit(module, DataLoader(text, BATCH))


def accelerate(model, text):
    from accelerate import Accelerator

    accelerator = Accelerator()
    start_with_the_others()
    optimizer = torch.optim.AdamW(model.parameters())
    model, optimizer, batches = accelerator.prepare(model, optimizer, DataLoader(text, BATCH))
    for batch in batches:
        accelerator.backward(model(**batch).loss)
        optimizer.step()
        optimizer.zero_grad()
        if told_to_stop():
            break


def main():
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.manual_seed(0)
    shape = {"vocab_size": WORDS, "n_positions": LENGTH, "n_embd": WIDTH, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**shape, bos_token_id=0, eos_token_id=0, use_cache=False)
    model = transformers.GPT2LMHeadModel(config)
    rows = torch.randint(WORDS, (BATCH if ENDLESS else STEPS * BATCH, LENGTH))
    text = [{"input_ids": row, "labels": row} for row in rows]
    report = {"losses": []}

    def note_loss(_model, _inputs, output):
        report["device"] = str(output.loss.device)
        report["losses"].append(output.loss.item())

    model.register_forward_hook(note_loss)
    train = {each.__name__: each for each in (huggingface, lightning, accelerate)}[sys.argv[1]]
    if ENDLESS:
        train(model, text * STEPS)
        return
    train(model, text)
    assert len(report["losses"]) == STEPS, report
    report["allocator"] = torch.cuda.get_allocator_backend()
    report["peak_allocated_bytes"] = torch.cuda.max_memory_allocated()
    print("\n" + json.dumps(report))


main()
