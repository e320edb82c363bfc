"""Downloads SmolLM2-135M-Instruct and writes it as the named GGUF file. Needs gguf, numpy and huggingface_hub."""

import json
import struct
import sys
from pathlib import Path

import gguf
import numpy
from huggingface_hub import hf_hub_download


def fetched(name):
    return Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name)).read_bytes()


config, tokenizer = json.loads(fetched("config.json")), json.loads(fetched("tokenizer.json"))
heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_block_count(config["num_hidden_layers"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(heads["q_proj"])
writer.add_head_count_kv(heads["k_proj"])
writer.add_rope_freq_base(config["rope_theta"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

vocabulary, special = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
writer.add_token_types([gguf.TokenType["CONTROL" if id in special else "NORMAL"] for id in range(len(vocabulary))])
writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]])
writer.add_bos_token_id(config["bos_token_id"])
writer.add_eos_token_id(config["eos_token_id"])
writer.add_add_bos_token(False)
writer.add_chat_template(json.loads(fetched("tokenizer_config.json"))["chat_template"])

weights = fetched("model.safetensors")
start = 8 + struct.unpack("<Q", weights[:8])[0]
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for name, about in json.loads(weights[8:start]).items():
    if name == "__metadata__":
        continue
    first, last = (start + offset for offset in about["data_offsets"])
    bfloat16 = numpy.frombuffer(weights[first:last], numpy.uint16)
    tensor = (bfloat16.astype(numpy.uint32) << 16).view(numpy.float32).reshape(about["shape"])
    if count := heads.get(name.split(".")[-2]):  # llama.cpp interleaves the halves of each rotary head
        tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
    stored = tensor.astype(numpy.float16) if tensor.ndim == 2 else tensor
    writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), stored)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
