"""The stored form of a recursive estimator."""

from shapeparts.inference.schema import Arrays, Settings
from shapeparts.inference.schema.autoencoders import decode_autoencoders, encode_autoencoders
from shapeparts.inference.schema.weight_keys import RECURSIVE_NETWORK_KEYS
from shapeparts.inference.schema.weights import decode_network, encode_network
from shapeparts.methods.published.recursive.estimator import RecursiveEstimator, select_recursive_device
from shapeparts.methods.published.recursive.network import RecursiveNetwork, RecursiveNetworkConfig


def encode_estimator(estimator: RecursiveEstimator) -> tuple[Settings, Arrays]:
    config = estimator.network.config
    settings: Settings = {
        "sizes": {
            "features": config.feature_count,
            "parts": config.part_count,
            "width": config.hidden_size,
            "embedding": config.embedding_size,
            "rounds": config.context_layer_count,
        },
        "oversegmentation": estimator.oversegmentation,
    }
    if estimator.snaps_vertices:
        settings["snaps_vertices"] = True
    arrays = encode_network(estimator.network, RECURSIVE_NETWORK_KEYS) | {"border_weights": estimator.boundary_weights}
    return settings, arrays | encode_autoencoders(estimator.part_autoencoders)


def decode_estimator(settings: Settings, arrays: Arrays, device: str) -> RecursiveEstimator:
    sizes = settings["sizes"]
    config = RecursiveNetworkConfig(
        feature_count=sizes["features"],
        part_count=sizes["parts"],
        hidden_size=sizes["width"],
        embedding_size=sizes["embedding"],
        context_layer_count=sizes["rounds"],
    )
    network = decode_network(
        lambda: RecursiveNetwork(config), arrays, RECURSIVE_NETWORK_KEYS, select_recursive_device(device)
    )
    return RecursiveEstimator(
        network=network,
        oversegmentation=settings["oversegmentation"],
        boundary_weights=arrays["border_weights"],
        part_autoencoders=decode_autoencoders(arrays, config.part_count),
        snaps_vertices=settings.get("snaps_vertices", False),
    )
