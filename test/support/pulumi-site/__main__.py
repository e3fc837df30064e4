"""Keeps one file. Beside it, a test can put NAME.hold to make a step wait, or NAME.fail to make it fail."""

import asyncio
import json
import os
import time

import pulumi
from pulumi import dynamic
from pulumi.runtime.sync_await import _sync_await


def step(verb, path):
    with open(path + ".log", "a") as log:
        log.write(verb + "\n")
    while os.path.exists(path + ".hold"):
        time.sleep(0.05)
    if os.path.exists(path + ".fail"):
        with open(path + ".fail") as reason:
            raise Exception(reason.read())


def write(props):
    with open(props["path"], "w") as file:
        file.write(props["content"])


class FileProvider(dynamic.ResourceProvider):
    def create(self, props):
        step("create", props["path"])
        write(props)
        return dynamic.CreateResult(props["path"], props)

    def diff(self, _id, old, new):
        changed = [key for key in ("path", "content") if old[key] != new[key]]
        return dynamic.DiffResult(bool(changed), replaces=[key for key in changed if key == "path"])

    def update(self, _id, _old, new):
        step("update", new["path"])
        write(new)
        return dynamic.UpdateResult(new)

    def read(self, path, props):
        with open(path) as file:
            return dynamic.ReadResult(path, {**props, "content": file.read()})

    def delete(self, path, _props):
        step("delete", path)
        os.remove(path)


class File(dynamic.Resource):
    pass


config = pulumi.Config()
path = config.get("path")
content = config.get("content") or "hello"

if path:
    File(FileProvider(), "page", {"path": path, "content": content})
    pulumi.export("path", path)
    # Pulumi's library sleeps on the calls that have begun when the program ends. For later ones it spins, on a full core.
    _sync_await(asyncio.sleep(0.01))
pulumi.export("content", content)

if config.get("token") is not None:
    pulumi.export("token", config.require_secret("token"))

if config.get("report"):
    with open(config.require("report"), "w") as report:
        seen = {"env": dict(os.environ), "config": json.loads(os.environ["PULUMI_CONFIG"])}
        json.dump(seen, report)

if config.get("crash"):
    raise Exception(config.require("crash"))
