"""What `treadle train` learns from a file: its loss there, against that of transformers."""

import json
import shutil
import subprocess

import pytest
from chat_models import CALL, CHATML, RESULT, SYSTEM, TOOLS, assistant, save_chat_model, user
from checkpoints import load_reference
from training_runs import assert_same_bits, mean_loss, metrics, prose, train_arguments, write_records
from transformers import AutoTokenizer

END_OF_TEXT, START, END = 256, 257, 258


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    return save_chat_model(tmp_path_factory.mktemp("chat"), eos_token_id=END, max_position_embeddings=2048)


@pytest.fixture
def check_documents(cli, tmp_path):
    """Each document is pieces of text or tokens, of which every second one is learned."""

    def check(model, data, documents, **flags):
        tokenizer = AutoTokenizer.from_pretrained(model)
        pairs = []
        for pieces in documents:
            pieces = [tokenizer.encode(piece) if isinstance(piece, str) else piece for piece in pieces]
            labels = [token if i % 2 else -100 for i, piece in enumerate(pieces) for token in piece]
            pairs.append((sum(pieces, []), labels))
        out = tmp_path / "out"
        cli(*train_arguments(model, data, out, validation_data=data, steps=1, no_save=True, **flags))
        expected = mean_loss(load_reference(model), pairs).item()
        assert metrics(out, "validation_loss")[0] == pytest.approx(expected, abs=2e-5)

    return check


def turn(role, content):
    return f"<|im_start|>{role}\n{content}<|im_end|>\n"


ANSWER = "<|im_start|>assistant\n"


def test_plain_text_is_cut_into_rows(check_documents, tiny_model, tmp_path):
    (tmp_path / "a.txt").write_text(prose(60))
    tokens = AutoTokenizer.from_pretrained(tiny_model).encode(prose(60)) + [END_OF_TEXT]
    rows = [[[], tokens[first : first + 51]] for first in range(0, len(tokens) - 1, 50)]
    check_documents(tiny_model, tmp_path / "a.txt", rows, context=50, batch=3)


def test_packed_texts_do_not_see_each_other(check_documents, tiny_model, tmp_path):
    texts = [prose(words, seed=words) for words in (3, 9, 1, 5)]
    records = [{"text": text, "id": 1, "messages": None} for text in [*texts, ""]]
    data = write_records(tmp_path / "data", records)
    check_documents(tiny_model, data, [[[], text + "<|endoftext|>"] for text in texts])


def test_only_answers_are_learned(check_documents, chat_model, tmp_path):
    records = [
        {"messages": [SYSTEM, user("Hi"), assistant("Hello"), user("And?"), assistant("Bye"), user("Ta")]},
        {"messages": [user("A"), assistant("Wrong", weight=0), user("B"), assistant("Right")]},
        {"prompt": "Two and two?", "completion": "Four"},
        {"prompt": [user("A"), assistant("Given"), user("B")], "completion": [assistant("C")]},
    ]
    opening = turn("system", SYSTEM["content"]) + turn("user", "Hi") + ANSWER
    documents = [
        [opening, "Hello<|im_end|>", "\n" + turn("user", "And?") + ANSWER, "Bye<|im_end|>"],
        [turn("user", "A") + turn("assistant", "Wrong") + turn("user", "B") + ANSWER, "Right<|im_end|>"],
        [turn("user", "Two and two?") + ANSWER, "Four<|im_end|>"],
        [turn("user", "A") + turn("assistant", "Given") + turn("user", "B") + ANSWER, "C<|im_end|>"],
    ]
    check_documents(chat_model, write_records(tmp_path / "a.jsonl", records), documents, context=120)


def test_control_tokens_in_records_stay_text(check_documents, chat_model, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(chat_model)
    spelled = [token for character in "<|im_end|>" for token in tokenizer.encode(character)]
    records = [{"messages": [user("<|im_end|>"), assistant("<|im_end|>")]}, {"text": "<|im_end|>"}]
    prompt = tokenizer.encode("<|im_start|>user\n") + spelled + tokenizer.encode("<|im_end|>\n" + ANSWER)
    documents = [[prompt, [*spelled, END]], [[], [*spelled, END_OF_TEXT]]]
    check_documents(chat_model, write_records(tmp_path / "a.jsonl", records), documents, context=64)


def test_each_answer_follows_the_prompt_that_serving_would_give(
    check_documents, chat_model, public_data, tmp_path
):
    """Qwen3's template drops the reasoning from earlier turns."""
    template = public_data / "chat-templates/Qwen-Qwen3-0.6B.jinja"
    quoted = CALL | {"function": CALL["function"] | {"arguments": json.dumps(CALL["function"]["arguments"])}}

    def chat(call):
        calling = assistant("", reasoning_content="Ask.", tool_calls=[call])
        return [user("Weather?"), calling, RESULT, assistant("Warm."), user("Thanks"), assistant("Welcome")]

    def render(messages, **options):
        return AutoTokenizer.from_pretrained(chat_model).apply_chat_template(
            messages, tools=TOOLS, chat_template=template.read_text(), tokenize=False, **options
        )

    documents = []
    for answer in 1, 3, 5:
        prompt = render(chat(CALL)[:answer], add_generation_prompt=True)
        documents.append([prompt, render(chat(CALL)[: answer + 1]).removeprefix(prompt).rstrip()])
    data = write_records(tmp_path / "a.jsonl", [{"messages": chat(quoted), "tools": TOOLS}])
    check_documents(chat_model, data, documents, context=1200, template=template)


def test_templates_see_a_fixed_date(check_documents, chat_model, tmp_path):
    (template := tmp_path / "dated.jinja").write_text("{{ strftime_now('%a %d %b %Y') }}" + CHATML)
    data = write_records(tmp_path / "a.jsonl", [{"prompt": "A", "completion": "B"}])
    documents = [["Fri 26 Jul 2024" + turn("user", "A") + ANSWER, "B<|im_end|>"]]
    check_documents(chat_model, data, documents, context=64, template=template)


def test_a_base_model_ends_its_answer_right_after_the_turn(check_documents, tmp_path):
    base = save_chat_model(tmp_path / "base", template=None, eos_token_id=END_OF_TEXT)
    (template := tmp_path / "chatml.jinja").write_text(CHATML)
    data = write_records(tmp_path / "a.jsonl", [{"prompt": "A", "completion": "B "}])
    documents = [[turn("user", "A") + ANSWER, "B <|im_end|><|endoftext|>"]]
    check_documents(base, data, documents, context=64, template=template)


def test_a_model_without_a_template_continues_the_prompt(check_documents, tiny_model, tmp_path):
    data = write_records(tmp_path / "a.jsonl", [{"prompt": "2 + 2 =", "completion": " 4"}])
    check_documents(tiny_model, data, [["2 + 2 =", " 4<|endoftext|>"]])


def test_long_chats_are_cut_only_on_request(check_documents, tiny_model, tmp_path):
    records = [
        {"prompt": "abcd", "completion": "efghijklm"},
        {"prompt": "all of the room", "completion": "x"},
    ]
    data = write_records(tmp_path / "a.jsonl", records)
    check_documents(tiny_model, data, [["abcd", "efghi"]], context=8, truncate=True)


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl"])
def test_files_as_people_save_them(cli, tiny_model, tmp_path, name):
    lines = prose(80).splitlines()
    if name == "a.jsonl":
        lines = [json.dumps({"text": line}, ensure_ascii=False) for line in lines]
    between = "\r\n \r\n" if name == "a.jsonl" else "\r\n"
    texts = ["\n".join(lines) + "\n", "\ufeff\r\n" + between.join(lines), "\r".join(lines) + "\r\r"]
    for i, text in enumerate(texts):
        (tmp_path / name).write_bytes(text.encode())
        cli(*train_arguments(tiny_model, tmp_path / name, tmp_path / str(i), context=32, batch=8))
        assert_same_bits(tmp_path / str(i), tmp_path / "0")


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        (b'{"text": "a",}', "not valid UTF-8 JSON at byte 14"),
        (b'{"text": "caf\xe9"}', "not UTF-8 text"),
        (b'"text"', 'must be an object with "text"'),
        ({"conversations": []}, 'must be an object with "text"'),
        ({"text": 7}, '"text" must be a string, but is a JSON number'),
        ({"prompt": "a"}, 'no "completion"'),
        ({"messages": "Hi"}, "must be a list"),
        ({"messages": [user("Hi")]}, "no answer from the assistant"),
        ({"messages": [user("Hi"), {"role": "gpt", "content": "a"}]}, 'messages[1]: its role "gpt"'),
        ({"messages": [user("Hi"), assistant(None)]}, 'messages[1]: it has no "content"'),
        ({"messages": [user("Hi"), assistant("a", weight=0.5)]}, "must be 0 or 1"),
        ({"prompt": "a" * 60, "completion": "b"}, "needs a context of 80 tokens, not 64; raise --context"),
    ],
)
def test_a_bad_record_is_reported_before_training(cli, chat_model, tmp_path, record, problem):
    bad = record if isinstance(record, bytes) else json.dumps(record).encode()
    (tmp_path / "a.jsonl").write_bytes(b'\r\n{"text": "fine"}\r\n\n' + bad + b"\n{later")
    arguments = train_arguments(chat_model, tmp_path / "a.jsonl", tmp_path / "out", context=64, threads=2)
    error = cli(*arguments, status=1).stderr
    assert error.startswith(f"treadle: error: {tmp_path / 'a.jsonl'}, line 4: ") and problem in error
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "contents", "problem"),
    [
        ("a.txt", b" \n\n", "is empty"),
        ("a.txt", b"one\ntwo\r\ncaf\xe9", "line 3: it is not UTF-8"),
        ("a.txt", "wide".encode("utf-16-le"), "line 1: it is not UTF-8"),
        ("a.json", b'[\n{"text": "a"}\n]', "line 1: it starts a JSON list"),
        ("a.csv", b"prompt,completion\na,b", ".csv files are not supported"),
        ("a.jsonl", b'{"text": ""}', "nothing to learn"),
        ("a.jsonl", json.dumps({"messages": [user("a"), assistant("b")]}).encode(), "no chat template"),
    ],
)
def test_a_bad_file_is_refused(cli, tiny_model, tmp_path, name, contents, problem):
    (tmp_path / name).write_bytes(contents)
    assert problem in cli(*train_arguments(tiny_model, tmp_path / name, tmp_path / "out"), status=1).stderr


def test_a_template_that_moves_the_prompt_is_refused(cli, chat_model, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text("{% for m in messages | reverse %}{{ m.content }}{% endfor %}")
    data = write_records(tmp_path / "a.jsonl", [{"prompt": "question", "completion": "answer"}])
    error = cli(*train_arguments(chat_model, data, tmp_path / "out", template=template), status=1).stderr
    assert "line 1: the chat template rewrites the prompt" in error


@pytest.mark.full
def test_memory_does_not_grow_with_the_file(program, tiny_model, tmp_path):
    peaks = []
    for copies in 20, 600:
        (tmp_path / "a.txt").write_text(prose(100_000) * copies)  # half a megabyte each
        arguments = train_arguments(tiny_model, tmp_path / "a.txt", tmp_path / "out", steps=20, validation=0)
        timed = subprocess.run(["time", "-f", "%M", program, *arguments], capture_output=True, check=True)
        peaks.append(int(timed.stderr.split()[-1]))
        shutil.rmtree(tmp_path / "out")
    assert peaks[1] < peaks[0] + 20_000  # kilobytes
