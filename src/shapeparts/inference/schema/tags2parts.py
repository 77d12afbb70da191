"""The stored form of a Tags2Parts estimator."""

from functools import partial

from shapeparts.inference.schema import Arrays, Settings
from shapeparts.inference.schema.weight_keys import WUNET_KEYS
from shapeparts.inference.schema.weights import decode_network, encode_network
from shapeparts.methods.published.tags2parts.config import Paper
from shapeparts.methods.published.tags2parts.estimator import Tags2PartsEstimator
from shapeparts.methods.published.tags2parts.network import build_network
from shapeparts.nn.devices import select_device


def encode_estimator(estimator: Tags2PartsEstimator) -> tuple[Settings, Arrays]:
    config = estimator.config
    settings = {
        "paper": {
            "variant": config.variant,
            "grid": config.grid,
            "sparse": config.sparse,
            "pooling": config.pooling,
            "symmetrise": config.symmetrise,
        },
        "mirror": estimator.mirror_axis,
        "threshold": estimator.threshold,
        "batch_norm_epsilon": estimator.batch_norm_epsilon,
        "reconstructs_clouds": estimator.reconstructs_clouds,
    }
    return settings, encode_network(estimator.network, WUNET_KEYS)


def decode_estimator(settings: Settings, arrays: Arrays, device: str) -> Tags2PartsEstimator:
    stored_config = settings["paper"]
    config = Paper(
        variant=stored_config["variant"],
        grid=stored_config["grid"],
        sparse=stored_config["sparse"],
        pooling=stored_config["pooling"],
        symmetrise=stored_config["symmetrise"],
    )
    branch_count = len(arrays["net.bias"])
    batch_norm_epsilon = settings.get("batch_norm_epsilon", 1e-5)
    build_stored_network = partial(build_network, config, branch_count, batch_norm_epsilon)
    return Tags2PartsEstimator(
        network=decode_network(build_stored_network, arrays, WUNET_KEYS, select_device(device)),
        config=config,
        part_count=len(settings["parts"]),
        supervision_kind=settings["supervision"],
        mirror_axis=settings["mirror"],
        threshold=settings["threshold"],
        batch_norm_epsilon=batch_norm_epsilon,
        reconstructs_clouds=settings.get("reconstructs_clouds", False),
    )
