"""From a file of chats with tool calls to a few steps of tuning a language model.

It needs PyTorch and transformers. The model and its tokenizer are tiny, so nothing is downloaded.
"""

from __future__ import annotations

import json
import random
import tempfile
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

import tf_serialize as tfs

TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content or '' }}"
    "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}\n{% endfor %}"
)


def save_chats(path: Path) -> None:
    rng = random.Random(0)
    with path.open("w") as file:
        for _ in range(400):
            numbers = rng.sample(range(100), rng.randint(1, 12))
            call = {"function": {"name": "add", "arguments": {"numbers": numbers}}}
            with_tool = [
                {"role": "assistant", "content": None, "tool_calls": [call]},
                {"role": "tool", "name": "add", "content": str(sum(numbers))},
            ]
            messages = [
                {"role": "user", "content": f"What is {' + '.join(map(str, numbers))}?"},
                *(with_tool if len(numbers) > 2 else []),
                {"role": "assistant", "content": f"It is {sum(numbers)}."},
            ]
            print(json.dumps({"messages": messages}), file=file)


def byte_tokenizer() -> Any:
    """In your own program, this is `transformers.AutoTokenizer.from_pretrained(name)`."""
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    tokens = ["<pad>", *sorted(byte_level.alphabet())]
    core = tokenizers.Tokenizer(tokenizers.models.BPE({t: n for n, t in enumerate(tokens)}, []))
    core.pre_tokenizer = byte_level(add_prefix_space=False)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", chat_template=TEMPLATE
    )


def main(folder: Path) -> None:
    save_chats(folder / "chats.jsonl")
    tokenizer = byte_tokenizer()

    def tokenize(batch: dict[str, Any]) -> dict[str, Any]:
        texts = tokenizer.apply_chat_template(batch["messages"], tokenize=False)
        return {"input_ids": tokenizer(texts)["input_ids"]}

    tfs.write(folder / "chats.jsonl", folder / "tokens", map=tokenize)

    loader = tfs.Loader(
        tfs.Reader(folder / "tokens"),
        16,
        shuffle=True,
        group_by_length="input_ids",
        collate=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
    )
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=len(tokenizer), n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    model = transformers.GPT2LMHeadModel(config)
    optimizer, losses = torch.optim.AdamW(model.parameters(), 0.01), []
    for batch in loader:
        loss = model(**batch).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"In {len(losses)} steps, the loss went from {losses[0]:.2f} to {losses[-1]:.2f}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
