"""A stand-in for `vllm serve` that replays recordings, and has vLLM's bad habits.

Like the real one it is three processes, loses SIGTERM while starting, answers /health while its engine is frozen,
exits 0 when its engine dies, and leaves orphans that hold the pipes and shared memory.

DOUBLE_FOLDER holds `scenes.json`, a list. The first scene whose conditions hold is played; with none, it serves.
  conditions: with (words that the command or its config file has), without, launches (1-based numbers)
  output:     replay (a recording's name), say ([stream, text] pairs, as Latin-1), flood (bytes)
  then:       exit (a status), hang, hangs_in (frames), work (seconds of silent CPU), wait_for (a file's name);
              otherwise it serves
  serving:    text, embedding, transcription, health_generate (true, or a 503's reason), max_model_len, health_status,
              completion_status, on_request (text to print), dies_on_request, port, no_route (a status and a body),
              chat (a reason to refuse it with, or "dies" or "waits"),
              leader (a port to stay connected to)
  uvicorn:    the HTTP server has its shape, and so leaves when asked to, or on the switch stops-serving
  deaf:       it ignores SIGTERM even while it serves
Each launch appends a line to `launches.jsonl`, and each request one to `requests.txt`. While it serves, these files
in the folder switch behaviour on: hold (completions run until it is gone), prefill, asleep, paused, stuck (the engine's
loop turns, but schedules nothing), slow-metrics, dropped-metrics, fatal (as dies_on_request) and leak (its next step
takes all memory).
"""

import contextlib
import importlib
import itertools
import json
import mmap
import os
import signal
import socket
import socketserver
import sys
import threading
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

FOLDER = Path(os.environ["DOUBLE_FOLDER"])
RECORDINGS = Path(__file__).parent / "recordings"
ARGS = sys.argv[1:]


def option(flag, default=None):
    return ARGS[len(ARGS) - ARGS[::-1].index(flag)] if flag in ARGS else default


def switched_on(name):
    return (FOLDER / name).exists()


def note(request):
    with open(FOLDER / "requests.txt", "a") as file:
        print(request, file=file)


def write(stream, data):
    while data:
        data = data[os.write(stream, data) :]


def replay(name, after=None):
    """From the start, or from an injected fault, up to the next event."""
    playing = after is None
    for record in map(json.loads, (RECORDINGS / f"{name}.jsonl").read_text().splitlines()):
        if "event" in record:
            if playing:
                return
            playing = record["event"].startswith(after)
        elif playing and "text" in record:
            write(record["fd"], record["text"].encode() + b"\n")


def forever():
    while True:
        signal.pause()


def call_through(frames):
    """Waits for ever under these `path:function` frames, outermost first."""
    call = signal.pause
    for path, name in (frame.split(":") for frame in reversed(frames)):
        scope = {"call": call}
        exec(compile(f"def {name}():\n while True: call()", f"/venv/site-packages/{path}", "exec"), scope)
        call = scope[name]
    call()


def run_engine(channel):
    name = f"psm_double{os.getpid()}"
    with open(f"/dev/shm/{name}", "w+b") as file:
        file.truncate(4096)
        memory = mmap.mmap(file.fileno(), 4096)
    Path(f"/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}").touch()
    ipc = socket.socket(socket.AF_UNIX)
    ipc.bind(f"/tmp/{name}.sock")
    ipc.listen()
    worker = os.fork()
    if worker == 0:
        channel.close()
        os.setsid()
        forever()
    signal.signal(signal.SIGCHLD, lambda *_: os.waitpid(worker, os.WNOHANG)[0] and os._exit(1))
    channel.sendall(f"{worker}\n".encode())
    with contextlib.suppress(OSError), memory:
        while step := channel.recv(1):
            if switched_on("leak"):
                (FOLDER / "leak").unlink()
                list(map(bytearray, itertools.repeat(1 << 20)))
            channel.sendall(step)
    forever()


class Engine:
    def __init__(self):
        self.channel, theirs = socket.socketpair()
        self.pid = os.fork()
        if self.pid == 0:
            self.channel.close()
            run_engine(theirs)
        theirs.close()
        self.worker = int(self.channel.recv(32))
        self.lock = threading.Lock()
        self.tokens = self.running = self.cache_usage = 0
        self.dead = self.leaving = False

    def step(self):
        with self.lock:
            self.channel.sendall(b".")
            self.channel.recv(1)

    def generate(self, is_canary):
        self.step()
        self.running += 1
        if switched_on("hold") and not is_canary:
            note("held")
        while switched_on("hold") or switched_on("prefill") or switched_on("paused") or switched_on("stuck"):
            self.step()
            self.tokens += switched_on("hold") and not is_canary
            self.cache_usage += switched_on("prefill") * 1e-6
            time.sleep(0.01)
        self.tokens += 1
        self.running -= 1

    def metrics(self):
        series = {
            'generation_tokens_total{engine="0"}': self.tokens,
            'num_requests_running{engine="0"}': self.running,
            'num_requests_waiting{engine="0"}': 0,
            'kv_cache_usage_perc{engine="0"}': self.cache_usage,
            'engine_sleep_state{engine="0",sleep_state="awake"}': int(not switched_on("asleep")),
        }
        return "" if "--disable-log-stats" in ARGS else "".join(f"vllm:{k} {float(v)}\n" for k, v in series.items())


def answer(scene, engine, path, headers, body):
    key = option("--api-key", os.environ.get("VLLM_API_KEY"))
    if key and path.startswith("/v1") and headers.get("authorization") != f"Bearer {key}":
        return 401, {"error": "Unauthorized"}
    if path == "/health":
        return 503 if engine.dead else scene.get("health_status", 200), ""
    if path == "/metrics":
        return 200, engine.metrics()
    if path == "/v1/models":
        length = option("--max-model-len", "8192")
        length = scene.get("max_model_len", int(length) if length.isdigit() else 2048)
        return 200, {"data": [{"id": ARGS[0], "max_model_len": length}]}
    if path == "/is_sleeping":
        return 200, {"is_sleeping": switched_on("asleep")}
    if path == "/is_paused":
        engine.step()
        return 200, {"is_paused": switched_on("paused")}
    if path == "/print":
        write(1, body)
        return 200, ""
    if path == "/health_generate" and (reason := scene.get("health_generate")):
        engine.step()
        return (200, "") if reason is True else (503, {"status": "not_ready", "reason": reason})
    if path == "/v1/chat/completions" and (chat := scene.get("chat")):
        while chat == "waits":  # behind the requests of clients
            engine.step()
            time.sleep(0.05)
        if chat != "dies":
            return 400, {"error": {"message": f"{chat}, {key}"}}
        path, scene = "/v1/completions", scene | {"dies_on_request": True}
    if scene.get("transcription") or path != ("/v1/embeddings" if scene.get("embedding") else "/v1/completions"):
        return scene.get("no_route", (404, {"detail": "Not Found"}))
    if engine.leaving:
        return 500, {"error": {"message": "cannot schedule new futures after shutdown"}}
    write(2, scene.get("on_request", "").encode())
    if scene.get("dies_on_request") or switched_on("fatal"):
        engine.dead = True
        os.kill(engine.pid, signal.SIGKILL)
        return 500, {"error": {"message": "EngineCore encountered an issue"}}
    engine.generate(is_canary=headers.get("user-agent") == "vlaunch")
    return scene.get("completion_status", 200), {
        "choices": [{"text": scene.get("text", " Paris."), "finish_reason": "length"}]
    }


def make_server(scene, engine):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            if not (request := self.rfile.readline().decode().split()):
                return
            lines = iter(lambda: self.rfile.readline().decode().strip(), "")
            headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
            path = request[1].partition("?")[0]
            note(path)
            while path == "/metrics" and switched_on("slow-metrics"):
                time.sleep(0.05)
            if path == "/metrics" and switched_on("dropped-metrics"):
                return
            status, body = answer(scene, engine, path, headers, self.rfile.read(int(headers.get("content-length", 0))))
            write(1, f'INFO:     127.0.0.1:1 - "{" ".join(request)}" {status}\n'.encode() * ("say" not in scene))
            data = (body if isinstance(body, str) else json.dumps(body)).encode()
            self.wfile.write(b"HTTP/1.1 %d X\r\ncontent-length: %d\r\n\r\n%b" % (status, len(data), data))

    class Server(socketserver.ThreadingUnixStreamServer if option("--uds") else socketserver.ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True
        request_queue_size = 2048  # as uvicorn has; a burst that overflows the queue waits a second to connect

        def handle_error(self, *_):
            pass

    server = Server(option("--uds") or ("127.0.0.1", scene.get("port") or int(option("--port"))), Handler)
    if certificate := option("--ssl-certfile"):
        import ssl

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, option("--ssl-keyfile"))
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    return server


class Uvicorn:
    """As much of its server as --hold-port relies on."""

    def __init__(self, scene, engine):
        sys.modules["uvicorn"] = SimpleNamespace(Server=Uvicorn)
        self.http, self.servers, self.should_exit = make_server(scene, engine), [self], False
        self.server_state = SimpleNamespace(connections=())

    def serve_forever(self):
        asyncio = importlib.import_module("asyncio")  # slow, and few scenes need it
        self.loop, self.pause = asyncio.new_event_loop(), partial(asyncio.sleep, 0.02)
        self.loop.run_until_complete(self.serve([self.http.socket]))

    async def serve(self, sockets):
        self.loop.add_reader(self.http, self.http.handle_request)
        while not self.should_exit and not switched_on("stops-serving"):
            await self.pause()
        (FOLDER / "stops-serving").unlink(missing_ok=True)

    def close(self):
        self.loop.remove_reader(self.http)
        (FOLDER / "accepts-no-more").touch()


def serve(scene, engine):
    def leave(*_):
        engine.leaving, deadline = True, time.monotonic() + float(option("--shutdown-timeout", 0))
        (FOLDER / "leaving").touch()
        while threading.active_count() > 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        (FOLDER / "terminated").write_text(str(engine.running))
        replay("healthy", after="fault: SIGTERM")
        os._exit(0)

    if not scene.get("say"):
        replay("healthy")
    if not scene.get("deaf"):
        signal.signal(signal.SIGTERM, leave)
    if "leader" in scene:
        engine.link = socket.create_connection(("127.0.0.1", scene["leader"]))
    if "--headless" not in ARGS:
        server = (Uvicorn if scene.get("uvicorn") else make_server)(scene, engine)
        threading.Thread(target=server.serve_forever, daemon=True).start()
    os.waitpid(engine.pid, 0)
    engine.dead = True
    for stream, text in scene.get("last_words", ()):
        write(stream, text.encode())
    replay("engine-killed", after="fault: SIGKILL")
    if os.environ.get("VLLM_KEEP_ALIVE_ON_ENGINE_DEATH"):
        forever()
    os._exit(0)


def applies(scene, number, config):
    line = f" {' '.join([*ARGS, *(config or '').split()])} "
    return (
        all(f" {words} " in line for words in scene.get("with", ()))
        and not any(f" {words} " in line for words in scene.get("without", ()))
        and number in scene.get("launches", [number])
    )


def main():
    signal.signal(signal.SIGTERM, lambda *_: None)
    engine = Engine()
    config = option("--config")
    with open(FOLDER / "launches.jsonl", "a+") as file:
        file.seek(0)
        number = len(file.readlines()) + 1
        pids = {"top": os.getpid(), "engine": engine.pid, "worker": engine.worker}
        launch = {"args": ARGS, "env": dict(os.environ), "config": config and Path(config).read_text(), **pids}
        file.write(json.dumps(launch) + "\n")
    scenes = json.loads((FOLDER / "scenes.json").read_text())
    scene = next((scene for scene in scenes if applies(scene, number, launch["config"])), {})
    for stream, text in scene.get("say", ()):
        write(stream, text.encode("latin-1"))
    for _ in range(scene.get("flood", 0) // 65536):
        write(1, (b"INFO " + b"x" * 122 + b"\n") * 512)
    if "replay" in scene:
        replay(scene["replay"])
    until = time.monotonic() + scene.get("work", 0)
    while time.monotonic() < until:
        pass
    while "wait_for" in scene and not switched_on(scene["wait_for"]):
        time.sleep(0.02)
    if "exit" in scene:
        os._exit(scene["exit"])
    if "hangs_in" in scene:
        call_through(scene["hangs_in"])
    if scene.get("hang") or "replay" in scene:
        forever()
    serve(scene, engine)


if __name__ == "__main__":
    main()
