"""Run by the Python that has `transformers`: TASK FOLDER, with JSON in and JSON out."""

import json
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NEAR_TIE = 1e-3
"""Between logits of about 20, in float32."""


def logits(model, folder, tokens):
    return model(torch.tensor([tokens])).logits[0].tolist()


def answers(model, folder, request):
    """Each prompt's ids, its greedy answer, and at each step the tokens that tie with the best."""
    tokenizer, found = AutoTokenizer.from_pretrained(folder), []
    for messages in request["conversations"]:
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        made = model.generate(
            **prompt,
            do_sample=False,
            max_new_tokens=request["tokens"],
            output_logits=True,
            return_dict_in_generate=True,
        )
        ids = prompt["input_ids"][0].tolist()
        ties = [(row >= row.max() - NEAR_TIE).nonzero()[:, 1].tolist() for row in made.logits]
        answer = made.sequences[0, len(ids) :].tolist()
        text = tokenizer.decode(answer, skip_special_tokens=True)
        found.append({"prompt": ids, "answer": answer, "ties": ties, "text": text})
    return found


if __name__ == "__main__":
    task, folders = {"logits": logits, "answers": answers}[sys.argv[1]], sys.argv[2:]
    request = json.load(sys.stdin)
    with torch.no_grad():
        models = (AutoModelForCausalLM.from_pretrained(f, dtype=torch.float32) for f in folders)
        print(json.dumps([task(*each, request) for each in zip(models, folders, strict=True)]))
