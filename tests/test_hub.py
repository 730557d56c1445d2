"""Uploads over HTTP to a stand-in for the Hub on loopback. Run as a script, this file is the user."""

import base64
import hashlib
import json
import os
import subprocess
import sys
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

TOKEN = "hf_not_a_real_token"
COMMIT = "1" * 40


class Hub(BaseHTTPRequestHandler):
    repositories = defaultdict(dict)

    def do_POST(self):
        body, path = self.rfile.read(int(self.headers["Content-Length"])), urlsplit(self.path).path
        repository = "/".join(path.split("/")[3:5])
        if path.endswith("/create"):
            self.reply({"url": f"http://{self.headers['Host']}/me/{json.loads(body)['name']}"})
        elif "/preupload/" in path:
            files = json.loads(body)["files"]
            self.reply(
                {"files": [{"path": file["path"], "uploadMode": "regular", "shouldIgnore": False} for file in files]}
            )
        elif "/commit/" in path:
            for file in (line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"):
                self.repositories[repository][file["path"]] = base64.b64decode(file["content"])
            self.reply(
                {"commitOid": COMMIT, "commitUrl": f"http://{self.headers['Host']}/{repository}/commit/{COMMIT}"}
            )
        else:
            self.reply({})

    def do_GET(self):
        parts = urlsplit(self.path).path.split("/")[1:]
        repository = "/".join(parts[2:4] if parts[0] == "api" else parts[:2])
        files = self.repositories.get(repository, {})
        if parts[0] != "api":
            self.reply(files.get("/".join(parts[4:])))
        elif "tree" in parts:
            listing = [{"type": "file", "path": name, "size": len(data), "oid": COMMIT} for name, data in files.items()]
            self.reply(listing if len(parts) == 6 else None)
        else:
            self.reply({"id": repository, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]})

    do_HEAD = do_GET

    def reply(self, content):
        data = content if isinstance(content, bytes) else json.dumps({} if content is None else content).encode()
        self.send_response(404 if content is None else 200)
        headers = {"Content-Length": len(data), "ETag": hashlib.sha1(data).hexdigest(), "X-Repo-Commit": COMMIT}
        for name, value in (headers | ({"X-Error-Code": "EntryNotFound"} if content is None else {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def log_message(self, *args):
        pass


def test_push_and_load_again_in_a_fresh_process(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_OFFLINE": "0",
        }
        for part in ("push", "load", "unaware"):
            subprocess.run([sys.executable, __file__, part], cwd=tmp_path, env=environment, check=True, timeout=200)
        server.shutdown()
    files = Hub.repositories["me/whole"]
    weights = {"README.md", "config.json", "model.safetensors", "modeling_maskgan.py"}
    for name in ("whole", "command", "pipeline", "generator", "discriminator", "critic"):
        own = Hub.repositories[f"me/{name}"]
        assert own.keys() == weights | ({"tokenizer.json", "tokenizer_config.json"} if name != "critic" else set())
        assert all(part in own["README.md"].decode() for part in (f'"me/{name}"', "| MaskMLE | 1 |", "## Limits"))
        assert not any(b"not for the Hub" in data or TOKEN.encode() in data for data in own.values())
    saved = [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in data for data in [*files.values(), *saved])
    assert (tmp_path / "push.txt").read_text() == (tmp_path / "load.txt").read_text()


if __name__ == "__main__":
    from huggingface_hub import hf_hub_download
    from transformers import AutoModel, pipeline

    if sys.argv[1] == "unaware":  # a program that never imports the package
        assert type(AutoModel.from_pretrained("me/whole", trust_remote_code=True)).__name__ == "MaskGANModel"
        sys.exit()

    from tiny import build, trainer_for

    from maskgan_command import main

    if sys.argv[1] == "push":
        hub = {"push_to_hub": True, "hub_model_id": "me/whole", "hub_token": TOKEN, "save_strategy": "steps"}
        trainer = trainer_for(build("t5"), "out", mle_steps=1, adversarial_steps=1, save_steps=1, **hub)
        Path("out/private.txt").write_text("not for the Hub")
        trainer.train()
        trainer.push_to_hub()
        fill = pipeline("text-infilling", model=trainer.model, tokenizer=trainer.processing_class)
        fill.push_to_hub("me/pipeline")
        networks = dict(trainer.model.named_children())
        for name, network in networks.items():
            network.push_to_hub(f"me/{name}")
        Path("texts.txt").write_text("a secret, not for the Hub\n" * 50)
        steps = "--hidden_size 8 --lm_steps 0 --mle_steps 1 --discriminator_steps 0 --adversarial_steps 1 --use_cpu"
        flags = f"--train_file texts.txt --output_dir run --push_to_hub --hub_model_id me/command {steps}"
        assert main(["train", *flags.split()]) == 0
    else:
        fill = pipeline("text-infilling", model="me/whole")
        assert pipeline("text-infilling", model="me/generator")("a <blank>") == fill("a <blank>")
        for name in ("command", "critic"):
            card = Path(hf_hub_download(f"me/{name}", "README.md")).read_text(encoding="utf-8")
            exec(card.split("```python")[1].split("```")[0], {})
        networks = {name: AutoModel.from_pretrained(f"me/{name}") for name in ("generator", "discriminator", "critic")}
    sums = [f"{sum(p.double().sum() for p in network.parameters()):.6f}" for network in networks.values()]
    Path(f"{sys.argv[1]}.txt").write_text(ascii([fill("The <blank:2> sat.")[0]["sequence"], sums]))
