"""Hugging Face's Trainer on a tiny model, fresh or resumed from its own checkpoint.

repro record -o fresh.h5 -- python hugging_face_trainer.py [--lora]
repro record -o resumed.h5 -- python hugging_face_trainer.py [--lora] --resume
"""

import sys

import torch
import transformers

transformers.set_seed(0)
config = transformers.GPT2Config(
    vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
)
model = transformers.GPT2LMHeadModel(config)
if "--lora" in sys.argv:
    import peft

    model = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True))

arguments = transformers.TrainingArguments(
    "checkpoints",
    max_steps=6,
    save_steps=3,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    use_cpu=True,
    report_to="none",
    disable_tqdm=True,
)
samples = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(32, (32, 8))]
trainer = transformers.Trainer(model, arguments, train_dataset=samples)
trainer.train(resume_from_checkpoint="checkpoints/checkpoint-3" if "--resume" in sys.argv else None)
print("sum", sum(weight.double().sum() for weight in model.parameters()).item().hex())
