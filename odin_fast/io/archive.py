"""The container for models and checkpoints: safetensors, with JSON in its metadata.

docs/model-file.md is the specification.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from odin_fast.io.files import PathLike, replacing

VERSIONS = {"model": 3, "checkpoint": 3}


def write(path: PathLike, kind: str, header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    tensors = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    text = json.dumps(header)
    metadata = {
        "format": f"odin_fast {kind}",
        "version": str(VERSIONS[kind]),
        "header": text,
        "sha256": _digest(text, tensors),
    }
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(tensors, metadata))


def read(path: PathLike, kind: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header, with the file's `version` added, and the tensors."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no {kind} file at {path}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != f"odin_fast {kind}":
                raise ValueError(f"{path} is a safetensors file, but not an odin_fast {kind}")
            version = metadata.get("version", "")
            if version.isdecimal() and int(version) > VERSIONS[kind]:
                raise ValueError(
                    f"{path} has format version {version}, which is newer than the "
                    f"{VERSIONS[kind]} that this release reads; upgrade odin_fast"
                )
            # Copies, so that nothing keeps the file mapped after it has been replaced.
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged, or not an odin_fast {kind}: {error}") from error
    text = metadata.get("header", "")
    if not version.isdecimal() or metadata.get("sha256") != _digest(text, tensors):
        raise ValueError(f"{path} is damaged: its contents do not match their checksum")
    return json.loads(text) | {"version": int(version)}, tensors


def header_of(path: PathLike, kind: str) -> dict[str, Any] | None:
    """None unless there is a whole file of this kind."""
    try:
        return read(path, kind)[0]
    except (ValueError, OSError):
        return None


def with_prefix(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def under_prefix(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name[len(prefix) :]: t for name, t in tensors.items() if name.startswith(prefix)}


def _digest(text: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
