"""Stores matrices in each quantised safetensors format, and asks the format's own library for their values."""

import ast
import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32
from compressed_tensors.entrypoints.convert.converters.autoawq import AutoAWQConverter
from compressed_tensors.entrypoints.convert.converters.modelopt import ModelOptConverter
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from compressed_tensors.quantization.lifecycle.forward import dequantize
from llama_cpp_source import CONVERTER
from transformers.integrations.finegrained_fp8 import _dequantize_fp8_weight

FP8 = torch.float8_e4m3fn

Tensors = dict[str, torch.Tensor]


@dataclass
class Format:
    config: dict[str, Any]
    # From a matrix to its module's tensors and their values in f32, which need only be of the matrix's size.
    store: Callable[[torch.Tensor], tuple[Tensors, torch.Tensor]]


def grid_shape(args: QuantizationArgs, rows: int, columns: int) -> tuple[int, ...]:
    if args.strategy == "tensor":
        return (1,)
    height, width = args.block_structure or (1, args.group_size or columns)
    return (-(-rows // height), -(-columns // width))


def random_scales(shape: tuple[int, ...], least: torch.Tensor | float) -> torch.Tensor:
    return least * (1 + torch.rand(shape))


def random_words(*shape: int) -> torch.Tensor:
    return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32)


def scattering(columns: int) -> torch.Tensor:
    """The same for matrices of one width, as where they share an input."""
    return torch.randperm(columns, generator=torch.Generator().manual_seed(columns))


def decompress(name: str, args: QuantizationArgs, tensors: Tensors) -> torch.Tensor:
    """The library computes in the type of the scales."""
    scales = tensors["weight_scale"]
    if name == "nvfp4-pack-quantized":
        packed = tensors["weight_packed"]
        codes = unpack_fp4_from_uint8(packed, packed.shape[0], 2 * packed.shape[1]).float()
        return dequantize(codes, scales.float(), args=args, global_scale=tensors["weight_global_scale"])
    if scales.is_floating_point():
        tensors = tensors | {"weight_scale": scales.float()}
    scheme = QuantizationScheme(targets=["Linear"], weights=args)
    return BaseCompressor.get_value_from_registry(name).decompress(tensors, scheme)["weight"].float()


def compressed(name: str, dtype: torch.dtype = torch.bfloat16, scattered: bool = False, **weights: Any) -> Format:
    args = QuantizationArgs(**weights)
    scheme = QuantizationScheme(targets=["Linear"], weights=args)
    largest = {("int", 4): 7, ("int", 8): 127, ("float", 4): 6, ("float", 8): 448}[args.type, args.num_bits]

    def store(matrix: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        shape = grid_shape(args, *matrix.shape)
        scales = random_scales(shape, 2.5 * matrix.std(correction=0) / largest)
        state = {"weight": matrix, "weight_scale": scales.to(dtype)}
        if name == "nvfp4-pack-quantized":
            state["weight_global_scale"] = (448 / scales.max()).reshape(1)
            state["weight_scale"] = (scales * state["weight_global_scale"]).to(FP8).float()
        if name == "mxfp4-pack-quantized":
            state["weight_scale"] = scales.log2().round().exp2()
        if not args.symmetric:
            state["weight_zero_point"] = torch.randint(-largest // 3, largest // 3, shape, dtype=torch.int8)
        tensors = BaseCompressor.get_value_from_registry(name).compress(state, scheme)
        values = decompress(name, args, tensors)
        if scattered:
            # As releases before 0.21 wrote it.
            places = scattering(matrix.shape[1])
            codes = unpack_from_int32(tensors["weight_packed"], args.num_bits, matrix.shape)
            tensors["weight_packed"] = pack_to_int32(codes[:, places], args.num_bits)
            tensors["weight_g_idx"] = (places // args.group_size).int()
            values = values[:, places]
        return tensors, values

    group = scheme.model_dump(mode="json")
    if scattered:
        group["weights"]["actorder"] = "group"
    return Format({"quant_method": "compressed-tensors", "format": name, "config_groups": {"group_0": group}}, store)


def fp8(block: list[int] | None) -> Format:
    def store(matrix: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        shape = tuple(-(-side // size) for side, size in zip(matrix.shape, block, strict=True)) if block else ()
        scales = random_scales(shape, matrix.abs().max() / 600)
        codes = (matrix * 448 / matrix.abs().max()).to(FP8)
        values = _dequantize_fp8_weight(codes, scales, block, torch.float32)
        return {"weight": codes, "weight_scale_inv": scales, "activation_scale": torch.tensor(3.0)}, values

    return Format({"quant_method": "fp8", "activation_scheme": "static", "weight_block_size": block}, store)


def modelopt(algorithm: str, like: Format) -> Format:
    """The tensors of a compressed-tensors format under ModelOpt's names, which that library converts back."""
    config = {"quant_method": "modelopt", "quant_algo": algorithm}
    args = QuantizationArgs(**like.config["config_groups"]["group_0"]["weights"])

    def store(matrix: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        own = like.store(matrix)[0]
        tensors = {"weight": own.get("weight_packed", own.get("weight")), "input_scale": torch.tensor(3.0)}
        if algorithm == "NVFP4":
            tensors |= {"weight_scale": own["weight_scale"], "weight_scale_2": 1 / own["weight_global_scale"][0]}
        else:
            tensors["weight_scale"] = own["weight_scale"][0]
        converter = ModelOptConverter(quant_algo=algorithm, targets=["m"])
        converted = converter.process({f"m.{name}": tensor for name, tensor in tensors.items()})
        return tensors, decompress(like.config["format"], args, {name[2:]: t for name, t in converted.items()})

    return Format(config, store)


def awq(group: int, zero_point: bool = True) -> Format:
    config = {"quant_method": "awq", "bits": 4, "group_size": group, "zero_point": zero_point, "version": "gemm"}
    args = QuantizationArgs(num_bits=4, group_size=group, symmetric=not zero_point)

    def store(matrix: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        rows, columns = matrix.shape
        tensors = {
            "qweight": random_words(columns, rows // 8),
            "scales": random_scales((columns // group, rows), matrix.std() / 10).half(),
        } | ({"qzeros": random_words(columns // group, rows // 8)} if zero_point else {})
        converted = AutoAWQConverter.from_autoawq_config(config).process({f"m.{n}": t for n, t in tensors.items()})
        return tensors, decompress("pack-quantized", args, {name[2:]: t for name, t in converted.items()})

    return Format(config, store)


@functools.cache
def llama_cpp_gptq() -> Any:
    """The code of one function, which lies inside a method of a class that needs much else."""
    nodes = ast.walk(ast.parse(CONVERTER.read_text()))
    function = next(node for node in nodes if isinstance(node, ast.FunctionDef) and node.name == "dequant_gptq")
    return compile(ast.Module([function], []), CONVERTER, "exec")


def gptq(bits: int, group: int, sym: bool, version: str = "gptq", order: Any = None) -> Format:
    config = {"quant_method": "gptq", "bits": bits, "group_size": group, "sym": sym, "checkpoint_format": version}

    def store(matrix: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        rows, columns = matrix.shape
        groups = (order or torch.arange)(columns).int() // (group if group > 0 else columns)
        zeros = random_words(int(groups.max()) + 1, rows * bits // 32)
        if sym:
            zeros.view(torch.uint8).fill_((2 ** (bits - 1) - (version == "gptq")) * (0x11 if bits == 4 else 1))
        scales = random_scales((len(zeros), rows), matrix.std() * 1.6 / 2**bits).half()
        tensors = {
            "g_idx": groups,
            "qweight": random_words(columns * bits // 32, rows),
            "qzeros": zeros,
            "scales": scales,
        }
        scope: dict[str, Any] = {"torch": torch, "Tensor": torch.Tensor}
        scope |= {"quant_config": config, "self": SimpleNamespace(lazy=False)}
        exec(llama_cpp_gptq(), scope)
        return tensors, scope["dequant_gptq"](**tensors)

    return Format(config | {"desc_act": order is not None}, store)


PACKED = "pack-quantized"
FLOAT8 = {"num_bits": 8, "type": "float"}
FLOAT4 = {"num_bits": 4, "type": "float"}
NVFP4 = compressed("nvfp4-pack-quantized", strategy="tensor_group", group_size=16, **FLOAT4)
FP8_TENSOR = compressed("float-quantized", torch.float32, strategy="tensor", **FLOAT8)

FORMATS = {
    "fp8-block": fp8([128, 128]),
    "fp8-small-blocks": fp8([8, 16]),
    "fp8-tensor": fp8(None),
    "w4a16": compressed(PACKED, num_bits=4, group_size=64),
    "w4a16-zero-points": compressed(PACKED, num_bits=4, group_size=64, symmetric=False),
    "w4a16-32": compressed(PACKED, num_bits=4, group_size=32),
    "w4a16-32-zero-points": compressed(PACKED, torch.float16, num_bits=4, group_size=32, symmetric=False),
    "w4a16-f32-zero-points": compressed(PACKED, torch.float32, num_bits=4, group_size=64, symmetric=False),
    "w4a16-channel": compressed(PACKED, num_bits=4, strategy="channel", symmetric=False),
    "w4a16-scattered": compressed(PACKED, scattered=True, num_bits=4, group_size=64, symmetric=False),
    "w8a16": compressed(PACKED, num_bits=8, group_size=64),
    "w8a16-zero-points": compressed(PACKED, num_bits=8, group_size=64, symmetric=False),
    "w8a8": compressed("int-quantized", num_bits=8, strategy="channel"),
    "w8a8-tensor-zero-point": compressed("int-quantized", num_bits=8, strategy="tensor", symmetric=False),
    "w4a8": compressed("int-quantized", num_bits=4, group_size=64),
    "compressed-fp8-block": compressed("float-quantized", strategy="block", block_structure=[128, 128], **FLOAT8),
    "compressed-fp8-channel": compressed("float-quantized", strategy="channel", **FLOAT8),
    "compressed-fp8-tensor": FP8_TENSOR,
    "nvfp4": NVFP4,
    "mxfp4": compressed("mxfp4-pack-quantized", strategy="group", group_size=32, scale_dtype=torch.uint8, **FLOAT4),
    "modelopt-nvfp4": modelopt("NVFP4", NVFP4),
    "modelopt-fp8": modelopt("FP8", FP8_TENSOR),
    "awq": awq(64),
    "awq-32": awq(32),
    "awq-without-zero-points": awq(64, zero_point=False),
    "gptq": gptq(4, 128, sym=True),
    "gptq-zero-points": gptq(4, 64, sym=False),
    "gptq-v2": gptq(4, 32, sym=True, version="gptq_v2"),
    "gptq-rows": gptq(4, -1, sym=False, version="gptq_v2"),
    "gptq-8": gptq(8, 128, sym=True),
    "gptq-8-zero-points": gptq(8, 64, sym=False),
    "gptq-scattered": gptq(4, 128, sym=True, order=scattering),
    "gptq-each-scattered": gptq(4, 32, sym=False, order=torch.randperm),
}
