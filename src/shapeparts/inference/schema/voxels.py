"""The stored form of a voxel estimator."""

from typing import Any

import numpy as np

from shapeparts.inference.schema import Arrays, Settings
from shapeparts.inference.schema.autoencoders import decode_autoencoders, encode_autoencoders
from shapeparts.inference.schema.weight_keys import WUNET_KEYS, get_stored_key
from shapeparts.methods.voxels.estimator import VoxelEstimator
from shapeparts.methods.voxels.voxelizer import FEATURE_COUNT, Voxelizer
from shapeparts.nn.devices import select_device
from shapeparts.nn.sparse.executor import create_executor
from shapeparts.nn.sparse.network import KERNEL_SIZE, SparseNetwork
from shapeparts.nn.wunet_config import WUNetConfig


def encode_estimator(estimator: VoxelEstimator) -> tuple[Settings, Arrays]:
    config = estimator.network.config
    voxelizer = estimator.voxelizer
    settings: Settings = {
        "topology": {
            "widths": config.widths,
            "layers": config.layer_counts,
            "us": config.unet_count,
            "kernel": config.kernel_size,
            "skips": config.inner_skips,
            "bridges": config.cross_unet_skips,
            "inception": config.inception,
            "branches": False,
        },
        "framing": {
            "grid": voxelizer.resolution,
            "points": voxelizer.max_point_count,
            "any_orientation": voxelizer.any_orientation,
        },
    }
    if estimator.presence_exponent != 1:
        settings["presence_exponent"] = estimator.presence_exponent
    arrays = {"turns": voxelizer.symmetries, "calibration": np.ascontiguousarray(estimator.calibration)}
    arrays |= encode_autoencoders(estimator.part_autoencoders)
    weights = {key: array[index].copy() for key, (array, index) in _locate_stored_arrays(estimator.network).items()}
    return settings, weights | arrays


def decode_estimator(settings: Settings, arrays: Arrays, device: str) -> VoxelEstimator:
    topology = settings["topology"]
    config = WUNetConfig(
        widths=tuple(topology["widths"]),
        layer_counts=tuple(topology["layers"]),
        unet_count=topology["us"],
        kernel_size=topology["kernel"],
        # Format 1 lacks these three keys.
        inner_skips=topology.get("skips", True),
        cross_unet_skips=topology.get("bridges", True),
        inception=topology.get("inception", False),
    )
    voxelizer = Voxelizer(
        resolution=settings["framing"]["grid"],
        max_point_count=settings["framing"]["points"],
        symmetries=arrays["turns"],
        any_orientation=settings["framing"]["any_orientation"],
    )
    out_channels = len(arrays["net.head.bias"])
    network = SparseNetwork(FEATURE_COUNT, out_channels, config)
    for key, (array, index) in _locate_stored_arrays(network).items():
        if arrays[key].shape != array[index].shape:
            raise TypeError(f"{key} has the shape {arrays[key].shape}; expected {array[index].shape}.")
        array[index] = arrays[key]
    return VoxelEstimator(
        network=network,
        executor=create_executor(network, select_device(device, benefits_from_gpu=False)),
        voxelizer=voxelizer,
        supervision_kind=settings["supervision"],
        calibration=arrays["calibration"],
        part_autoencoders=decode_autoencoders(arrays, len(settings["parts"])),
        presence_exponent=settings.get("presence_exponent", 1),
    )


def _locate_stored_arrays(network: SparseNetwork) -> dict[str, tuple[np.ndarray, Any]]:
    """Return, by stored key, an array of `network` and the index that selects the stored array from it."""
    locations: dict[str, tuple[np.ndarray, Any]] = {
        "head.weight": (network.weights, network.get_weight_indices(network.output_layer)[0].T),
        "head.bias": (network.output_bias, ...),
    }
    norm_arrays = *network.norm_parameters, *network.norm_statistics
    for layer in network.hidden_layers:
        indices = network.get_weight_indices(layer).reshape(*[KERNEL_SIZE] * 3, -1, layer.out_channels)
        locations[f"{layer.block.name}.weights.{layer.index_in_block}"] = network.weights, indices
        norm_key = f"{layer.block.name}.norms.{layer.index_in_block}"
        for name, array in zip(("weight", "bias", "running_mean", "running_var"), norm_arrays, strict=True):
            locations[f"{norm_key}.{name}"] = array, layer.channel_slice
        locations[f"{norm_key}.num_batches_tracked"] = np.array(0), ...  # unused, but part of the format
    return {get_stored_key(key, WUNET_KEYS): location for key, location in locations.items()}
