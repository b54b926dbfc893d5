"""Lightning's Trainer, fresh or resumed from its own checkpoint.

repro record -o fresh.h5 -- python lightning_trainer.py
repro record -o resumed.h5 -- python lightning_trainer.py --resume [--restore-generator]

Lightning's checkpoints hold no generator state, so a resumed run shuffles and drops out differently unless the module
saves that itself.
"""

import sys

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.1))
        self.head = nn.Linear(8, 1)

    def training_step(self, batch):
        x, y = batch
        return nn.functional.mse_loss(self.head(self.body(x)), y)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    def on_save_checkpoint(self, checkpoint):
        checkpoint["generator"] = torch.get_rng_state()

    def on_load_checkpoint(self, checkpoint):
        if "--restore-generator" in sys.argv:
            torch.set_rng_state(checkpoint["generator"])


lightning.seed_everything(0)
loader = DataLoader(TensorDataset(torch.randn(16, 4), torch.randn(16, 1)), batch_size=4, shuffle=True)
checkpoints = ModelCheckpoint("checkpoints", "{epoch}", save_top_k=-1, enable_version_counter=False)
trainer = lightning.Trainer(
    max_epochs=3, accelerator="cpu", logger=False, enable_progress_bar=False, callbacks=[checkpoints]
)
model = Regressor()
trainer.fit(model, loader, ckpt_path="checkpoints/epoch=1.ckpt" if "--resume" in sys.argv else None)
print("bias", model.head.bias.item().hex())
