"""usage: write.py KEYS.json TENSORS.safetensors f16|q8_0 OUT.gguf. It holds one tensor at a time."""

# mypy: disable-error-code="import-not-found"

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import SafetensorsLocal

keys_file, tensors_file, kind, out = sys.argv[1:]
keys = json.loads(Path(keys_file).read_bytes())
tensors = SafetensorsLocal(Path(tensors_file)).tensors
Type = gguf.GGMLQuantizationType


def type_of(tensor: Any) -> Any:
    """q8_0 takes rows in blocks of 32."""
    return Type.Q8_0 if kind == "q8_0" and tensor.dtype == "F16" and tensor.shape[-1] % 32 == 0 else Type[tensor.dtype]


writer = gguf.GGUFWriter(out, keys.pop("general.architecture"))
writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{kind.upper()}"])
writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
for key, value in keys.items():
    if key == "tokenizer.chat_template":
        writer.add_chat_template(value)
    else:
        writer.add_key_value(
            key, value, gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        )
for name, tensor in tensors.items():
    shape = gguf.quant_shape_to_byte_shape(tensor.shape, type_of(tensor))
    writer.add_tensor_info(name, shape, np.dtype(np.uint8), int(np.prod(shape)), type_of(tensor))
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_ti_data_to_file()
for name, tensor in tensors.items():
    values = tensor.mmap_bytes().view(np.float16 if tensor.dtype == "F16" else np.float32).reshape(tensor.shape)
    if not np.isfinite(values).all():
        sys.exit(f"{name} has values that are not finite in 16 bits")
    writer.write_tensor_data(gguf.quantize(values.astype(np.float32), type_of(tensor)))
writer.close()
