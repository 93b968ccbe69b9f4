"""Runs the README's three jobs, each from a file to a trained step, and checks the docs' links."""

import re
from pathlib import Path

import isolated
import pytest

ROOT = Path(__file__).parents[1]
CHATS, PHOTOS, TABLE = re.findall(
    r"^```py\n(.*?)^```", (ROOT / "README.md").read_text(), re.S | re.M
)

# For each job: what makes its file, the README's lines, and what checks the result.
JOBS = {
    "chats": (
        f"""
import pathlib, runpy, transformers
example = runpy.run_path({str(ROOT / "examples/chat_tuning.py")!r})
example["save_chats"](pathlib.Path("chats.jsonl"))
tokenizer = example["byte_tokenizer"]()
collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
""",
        CHATS,
        """
config = transformers.GPT2Config(vocab_size=len(tokenizer), n_embd=8, n_layer=1, n_head=1)
model = transformers.GPT2LMHeadModel(config)
model(**next(iter(loader))).loss.backward()
assert len(loader) == 25 and model.lm_head.weight.grad.any()
""",
    ),
    "photos": (
        """
import PIL.Image, torch, zipfile
with zipfile.ZipFile("photos.zip", "w") as archive:
    for number, colour in enumerate(["red", "blue"] * 10):
        with archive.open(f"{colour}/{number}.jpg", "w") as file:
            PIL.Image.new("RGB", (500, 375), colour).save(file, "JPEG")
""",
        PHOTOS,
        """
(batch,), model = loader, torch.nn.Linear(3, 2, bias=False)
colours = batch["image"].float().mean((1, 2))
torch.nn.functional.cross_entropy(model(colours) * 1e-6, batch["label"]).backward()
assert batch["image"].shape == (20, 224, 224, 3)
assert ((colours @ -model.weight.grad.T).argmax(1) == batch["label"]).all()
""",
    ),
    "table": (
        """
import os
os.environ["KERAS_BACKEND"] = "torch"
import keras, numpy as np
x = np.random.default_rng(0).normal(size=(5000, 2))
table = np.column_stack([x, x[:, 0] > x[:, 1]])
np.savetxt("clicks.csv", table, ["%.4f", "%.4f", "%d"], ",", header="a,b,clicked", comments="")
keras.utils.set_random_seed(0)
inputs = {name: keras.Input([], name=name) for name in "ab"}
stacked = keras.ops.stack(list(inputs.values()), 1)
model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(stacked))
model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy", metrics=["accuracy"])
""",
        TABLE,
        'assert model.history.history["val_accuracy"][-1] > 0.95',
    ),
}


@pytest.mark.heavy
@pytest.mark.parametrize("name", JOBS)
def test_a_whole_job(name, tmp_path):
    (tmp_path / "job.py").write_text("\n".join(["import tf_serialize as tfs", *JOBS[name]]))
    isolated.run_python(tmp_path / "job.py", cwd=tmp_path)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", page.read_text()), re.M)
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings}


def test_every_link_leads_somewhere_and_the_index_has_every_page():
    pages, broken = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")], []
    for page in pages:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, name, anchor))
    assert not broken
    index = (ROOT / "docs/index.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if page.name not in index] == ["index.md"]
