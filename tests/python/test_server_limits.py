"""The server under strain: overload, clients that leave or dawdle, strangers, and signals."""

import contextlib
import json
import random
import re
import select
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from serving import ENDLESS, Endpoint, Server, events_of, eventually, save_served_model

COMPLETIONS = "/v1/completions"
STREAM = ENDLESS | {"stream": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_served_model(tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="module")
def one_slot(folder):
    with Server(
        folder, "--parallel", 1, "--queue", 2, "--chunk-tokens", 64, "--allow-host", "Proxy.test"
    ) as running:
        yield running


@pytest.fixture
def server(one_slot):
    yield one_slot
    one_slot.await_load(0, 0)
    assert one_slot.metrics()["kv_cache_used_bytes"] == 0


def test_one_slot_and_two_places_take_three_of_ten(server):
    connections = [server.send(COMPLETIONS, STREAM) for _ in range(10)]
    responses = [connection.getresponse() for connection in connections]
    assert Counter((r.status, r.getheader("Retry-After")) for r in responses) == {
        (200, None): 3,
        (503, "1"): 7,
    }
    server.await_load(1, 2)
    assert server.fetch("/health").status == 200
    with pytest.raises(openai.InternalServerError, match="queue is full"):
        server.complete()
    unread = {"response_format": {"type": "json_schema", "json_schema": {"schema": {"typo": 1}}}}
    for call in server.chat, server.complete:  # compiling a schema is work, for which there is no room
        with pytest.raises(openai.InternalServerError, match="queue is full"):
            call(extra_body=unread)

    def read_one_and_leave(connection, response):
        with contextlib.closing(connection):
            return response.status == 200 and "choices" in next(events_of(response))

    with ThreadPoolExecutor(10) as pool:
        assert sum(pool.map(read_one_and_leave, connections, responses)) == 3


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("prompt", ["a", "a" * 190_000], ids=["decoding", "prefilling"])
def test_leaving_frees_a_request_whether_it_runs_or_waits(server, prompt, stream):
    before = server.metrics()["disconnects_total"]
    running = server.send(COMPLETIONS, ENDLESS | {"prompt": prompt, "stream": stream})
    server.await_load(1, 0)
    waiting = server.send(COMPLETIONS, ENDLESS | {"stream": stream})
    server.await_load(1, 1)
    waiting.close()
    server.await_load(1, 0)
    running.close()
    assert server.complete(max_tokens=1).usage.completion_tokens == 1
    assert server.metrics()["disconnects_total"] == before + 2


def test_other_sites_are_turned_away(server):
    port = server.port
    for host in f"localhost:{port}", f"[::1]:{port}", "proxy.test":
        assert server.fetch("/v1/models", headers={"Host": host, "Origin": f"http://{host}"}).status == 200
    for headers in [
        {"Host": f"rebound.test:{port}"},
        {"Host": "127.0.0.1.rebound.test"},
        {"Origin": "http://other.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ]:
        response = server.fetch(COMPLETIONS, {"prompt": "a"}, headers)
        assert (response.status, response.getheader("Access-Control-Allow-Origin")) == (403, None)


def test_the_key_and_the_name(folder):
    with Server(folder, "--name", "tiny", key="sesame", env={"TREADLE_API_KEY": "sesame"}) as locked:
        assert locked.client.completions.create(model="tiny", prompt="a").model == "tiny"
        with pytest.raises(openai.NotFoundError, match="tiny"):
            locked.complete()
        for key in "sesam", "sesame2", "SESAME":
            with pytest.raises(openai.AuthenticationError):
                Endpoint(locked.port, key).complete()
        statuses = {
            path: locked.fetch(path).status for path in ("/", "/health", "/metrics", "/v1/models", "/x")
        }
        assert statuses == {"/": 200, "/health": 200, "/metrics": 401, "/v1/models": 401, "/x": 401}


def test_unsafe_or_impossible_settings_are_refused(cli, server, folder):
    missing = folder / "missing"  # so these fail before anything is loaded or bound
    assert "--no-api-key" in cli("serve", "-m", missing, "--host", "0.0.0.0", status=2).stderr
    assert "port must be" in cli("serve", "-m", missing, "--port", 70000, status=2).stderr
    assert "parallel must be" in cli("serve", "-m", folder, "--port", 0, "--parallel", 0, status=2).stderr
    assert "already in use" in cli("serve", "-m", folder, "--port", server.port, status=1).stderr


def test_a_request_that_drips_is_cut_off(folder):
    with (
        Server(folder, "--timeout", 1) as impatient,
        impatient.connect() as slow,
        impatient.connect() as mute,
    ):
        slow.sendall(b"GET /health HTTP/1.1\r\nX-Slow: ")
        for _ in range(1000):  # each byte comes well within the time
            if select.select([slow], [], [], 0.1)[0]:
                break
            slow.sendall(b"a")
        else:
            pytest.fail("it waited for ever")
        assert slow.recv(100).startswith(b"HTTP/1.1 400")
        assert mute.recv(100) == b""


def test_a_client_that_does_not_read_is_cut_off(folder):
    with Server(folder, "--timeout", 1) as impatient:
        deaf = impatient.send(COMPLETIONS, STREAM | {"logprobs": 20, "n": 16})
        eventually(lambda: impatient.metrics()["disconnects_total"] == 1)
        impatient.await_load(0, 0)
        deaf.close()


def test_too_many_connections_get_a_503_until_idle_ones_are_dropped(server):
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(server.connect()) for _ in range(300)]
        answers = {connection.recv(12) for connection in select.select(idle, [], [], 120)[0]}
        assert answers <= {b"HTTP/1.1 503", b""} and answers
        eventually(lambda: server.fetch("/health").status == 200)


def test_a_signal_lets_requests_finish_and_a_second_cuts_them_off(folder):
    with Server(folder, "--drain", 600, "--parallel", 1) as draining:
        first = draining.send(COMPLETIONS, ENDLESS)
        draining.await_load(1, 0)
        queued = draining.complete(stream=True, max_tokens=5, extra_body={"ignore_eos": True})
        endless = draining.client.completions.create(model="any", stream=True, prompt="a", extra_body=ENDLESS)
        draining.process.send_signal(signal.SIGTERM)
        eventually(lambda: draining.fetch("/health").status == 503)
        assert draining.fetch(COMPLETIONS, {"prompt": "a"}).json["error"]["code"] == "shutting_down"
        first.close()
        assert list(queued)[-1].choices[0].finish_reason == "length"
        draining.process.send_signal(signal.SIGTERM)
        with pytest.raises(openai.APIError, match="shutting down"):
            list(endless)
        assert draining.process.wait(timeout=120) == 0


def misbehave(server, seed):
    """Sends one request of a random kind, and returns what came of it."""
    rng = random.Random(seed)
    prompt = "shared " * rng.randrange(30) + str(rng.random()) * rng.randrange(1, 8)
    body = {
        "prompt": prompt,
        "max_tokens": rng.randrange(30),
        "n": rng.choice([1, 1, 3]),
        "stream": rng.random() < 0.5,
    }
    body |= rng.choice(
        [{}, {}, {"logprobs": 2, "echo": True}, {"stop": "a"}, {"response_format": {"type": "json_object"}}]
    )
    kind = rng.random()
    if kind < 0.2:
        with contextlib.closing(server.send(COMPLETIONS, body | {"max_tokens": 500})):
            time.sleep(rng.random() * 0.02)
        return "left"
    data = bytearray(json.dumps(body).encode())
    if kind < 0.25:
        with server.connect() as cut:
            cut.sendall(
                (b"POST /v1/completions HTTP/1.1\r\nContent-Length: 999\r\n\r\n" + data)[: rng.randrange(200)]
            )
        return "cut"
    if kind < 0.45:
        data[rng.randrange(len(data))] = rng.randrange(256)
    response = server.fetch(COMPLETIONS, bytes(data))
    assert response.status != 200 or '"error"' not in response.text
    return response.status


@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=pytest.mark.full)])
def test_a_storm_leaks_nothing(folder, count):
    def resident_bytes():
        return 1024 * int(
            re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]
        )

    flags = ["--device", "cpu", "--kv-memory", "1MB", "--parallel", 8, "--queue", 8]
    with Server(folder, *flags) as server, ThreadPoolExecutor(12) as pool:
        outcomes, memory, waits = Counter(), [], []
        for start in range(0, count, count // 5):
            round_ = [pool.submit(misbehave, server, seed) for seed in range(start, start + count // 5)]
            while not round_[-1].done():
                asked = time.perf_counter()
                assert server.fetch("/health").status == 200
                waits.append(time.perf_counter() - asked)
                time.sleep(0.02)
            outcomes.update(future.result() for future in round_)
            memory.append(resident_bytes())
        print(
            f"{dict(outcomes)}; resident {memory}; slowest of {len(waits)} health checks {max(waits):.3f} s"
        )
        assert {"left", "cut", 200, 400} <= set(outcomes) <= {"left", "cut", 200, 400, 503}
        server.await_load(0, 0)
        assert server.metrics()["kv_cache_used_bytes"] == 0
        eventually(
            lambda: server.fetch(COMPLETIONS, {"prompt": "a", "n": 16}).status == 200
        )  # every place is free
        if count > 1000:
            assert outcomes[503] > 0 and memory[-1] - memory[1] < 4 << 20


def test_an_echo_cannot_multiply_a_request_without_bound(folder):
    with Server(folder) as server:
        for options in {"prompt": [5] * 800, "logprobs": 20}, {"prompt": [[5] * 8000] * 2}:
            with pytest.raises(openai.BadRequestError, match="at most 2000000") as refusal:
                server.complete(echo=True, n=128, max_tokens=0, **options)
            assert refusal.value.param == "echo"
        reply = server.complete([5] * 8, echo=True, logprobs=20, n=128, max_tokens=0)
        assert [len(choice.logprobs.tokens) for choice in reply.choices] == [8] * 128
