"""Writes a few valid inputs for one of the targets in targets.cpp: seeds.py TARGET FOLDER."""

import gzip
import io
import json
import struct
import sys
import zipfile
from pathlib import Path

from PIL import Image

STATE = (Path(__file__).parent.parent / "states" / "version-1.safetensors").read_bytes()
PHOTO = Image.merge("RGB", [Image.linear_gradient("L").rotate(turn).resize((37, 26)) for turn in (0, 90, 200)])


def unframed(file):
    end = 8 + struct.unpack_from("<Q", file)[0]
    return file[8:end] + b"\0" + file[end:]


def tensor_files():
    for floats, integers in [("F32", "I64"), ("F16", "U8"), ("BF16", "I32"), ("F64", "I16")]:
        split = 3 * 12 * int(floats[-2:]) // 8
        end = split + 3 * int(integers[1:]) // 8
        header = {
            "inputs": {"dtype": floats, "shape": [3, 3, 2, 2], "data_offsets": [0, split]},
            "labels": {"dtype": integers, "shape": [3], "data_offsets": [split, end]},
        }
        yield json.dumps(header).encode() + bytes(1 + end)


def token_files():
    ids = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 0, 0]
    more = {"attention_mask": [1] * 10 + [0, 0], "labels": [-100, *ids[1:]], "position_ids": [0, 1] * 6}
    for tensors in ({}, more, {"held_out.input_ids": ids}):
        header, data = {}, b""
        for name, values in ({"input_ids": ids} | tensors).items():
            header[name] = {"dtype": "I16", "shape": [3, 4], "data_offsets": [len(data), len(data) + 24]}
            data += struct.pack("<12h", *values)
        yield from (json.dumps(header).encode() + end + data for end in (b"\0", b" \0"))


def coco_files():
    box = {"id": 1, "image_id": 1, "category_id": 3, "bbox": [1, 2.5, 8, 6], "iscrowd": 0, "segmentation": [[1, 2]]}
    text = json.dumps(
        {
            "images": [{"id": 1, "file_name": "1.png", "width": 12, "height": 9}, {"id": "2", "file_name": "2.png"}],
            "annotations": [box, box | {"id": 2, "image_id": "2", "bbox": ["0", "0", "13", "9"], "iscrowd": True}],
            "categories": [{"id": 3, "name": "cat"}, {"id": 1.0, "name": "dog"}],
        }
    )
    yield from (text.encode() + b" " * spaces for spaces in range(6))  # the length chooses the options


def decoder_configs():
    sizes = {"vocab_size": 9, "hidden_size": 8, "intermediate_size": 6, "num_hidden_layers": 2, "pad_token_id": -1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 4, "attention_dropout": 0.1}
    slowed = {"factor": 4, "original_max_position_embeddings": 16, "low_freq_factor": 1, "high_freq_factor": 4}
    window = {"sliding_window": 2, "use_sliding_window": True, "layer_types": ["full_attention", "sliding_attention"]}
    for family, scaling in {"llama": "llama3", "mistral": "default", "qwen2": "yarn", "qwen3": "linear"}.items():
        own = {"model_type": family, "rope_parameters": {"rope_type": scaling, "rope_theta": 100} | slowed}
        yield json.dumps(
            own | sizes | heads | ({"tie_word_embeddings": True} if family == "llama" else window)
        ).encode()


def idx_files():
    for pack in (bytes, gzip.compress):
        labels = pack(struct.pack(">2I", 0x801, 2) + b"\1\7")
        yield bytes([len(labels)]) + labels + pack(struct.pack(">4I", 0x803, 2, 3, 5) + bytes(range(30)))


def encode(mode, kind, **options):
    file = io.BytesIO()
    (PHOTO.quantize(16) if mode == "P" else PHOTO.convert("L" if mode == "I;16" else mode).convert(mode)).save(
        file, kind, **options
    )
    return file.getvalue()


def turned(endian):
    exif = Image.Exif()
    exif.endian, exif[0x112] = endian, 6
    return exif


def pngs():
    yield from (encode(mode, "PNG") for mode in ("1", "L", "LA", "P", "I;16", "RGB", "RGBA"))
    yield encode("P", "PNG", transparency=3, exif=turned(">"))


def masks():
    yield from pngs()
    yield from (encode(mode, "BMP") for mode in ("1", "P", "RGB", "RGBA"))
    yield from (encode("P", "GIF", transparency=3, interlace=way) for way in (False, True))
    yield from (encode(mode, "TIFF") for mode in ("1", "P", "I;16", "I", "RGBA", "CMYK"))
    yield from (encode("RGB", "TIFF", compression=way) for way in ("tiff_lzw", "tiff_deflate", "packbits", "jpeg"))
    yield from (encode("RGBA", "WEBP", lossless=way, exif=turned("<")) for way in (False, True))


def pictures():
    yield from masks()
    yield from (encode("RGB", "JPEG", subsampling=kind, progressive=way) for kind in range(3) for way in (False, True))
    yield from (encode(mode, "JPEG", exif=turned("<"), restart_marker_rows=1) for mode in ("L", "CMYK"))


def exports():
    """The cases that cover the table of ATen ops, without the stack traces that fill most of a file."""
    sys.path.insert(0, str(Path(__file__).parent.parent / "reference"))
    import import_cases
    import imported
    import torch

    for function in import_cases.CASES:
        file = io.BytesIO()
        torch.export.save(imported.export(import_cases.Case(function), import_cases.case_inputs(2)), file)
        archive = zipfile.ZipFile(file)
        ends = ["model.json", "weights_config.json", "constants_config.json"]
        parts = [json.loads(archive.read(name)) for end in ends for name in archive.namelist() if name.endswith(end)]
        for node in parts[0]["graph_module"]["graph"]["nodes"]:
            node["metadata"] = {}
        yield b"\0".join(json.dumps(part, separators=(",", ":")).encode() for part in parts)
    file = io.BytesIO()
    torch.export.save(torch.export.export(torch.nn.Linear(3, 2), (torch.ones(2, 3),)), file)
    yield file.getvalue()


SEEDS = {
    "weights": [STATE, unframed(STATE), *tensor_files()],
    "state": [unframed(STATE)],
    "tensors": tensor_files(),
    "tokens": token_files(),
    "coco": coco_files(),
    "config": decoder_configs(),
    "idx": idx_files(),
    "cifar": [bytes(3073), b"\t" * 2 * 3073],
    "picture": pictures(),
    "mask": masks(),
    "budget": [b"3GiB", b" 1.5 g", b"512MB", b"3221225472", b"50%", b"min", b"1e9b", b"224", b"800x1333, 1333X800"],
    "pt2": exports(),
    "cache": [b"cudnn 3 1 2", b"cublas 130000 1f 0\nkey\ncard\n0123456789abcdef\n"],
}

if __name__ == "__main__":
    target, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[target]):
        (folder / f"seed-{number}").write_bytes(seed)
