"""The stored keys of network weights."""

from collections.abc import Mapping

# From each component of a state-dict key to its stored form. A component that is missing here raises KeyError.
_TORCH_KEYS = {name: name for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")}
WUNET_KEYS = _TORCH_KEYS | {
    "unets": "us",
    "encoder": "down",
    "decoder": "up",
    "weights": "weights",
    "norms": "norms",
    "head_block": "last",
    "head": "head",
    "branch_weight": "branches",
    "branch_bias": "bias",
}
RECURSIVE_NETWORK_KEYS = _TORCH_KEYS | {
    "feature_mean": "mean",
    "feature_std": "deviation",
    "input_mlp": "entry",
    "context_layers": "contexts",
    "norm": "norm",
    "auxiliary_classifier": "guess",
    "projection": "share",
    "hidden_layer": "first",
    "output_layer": "second",
    "embedding_head": "semantic",
    "merge_weight": "merging",
    "merge_bias": "merging_bias",
    "score_weight": "scoring",
    "classifier": "labelling",
    "confidence_head": "trust",
}


def get_stored_key(state_key: str, key_table: Mapping[str, str]) -> str:
    components = (name if name.isdecimal() else key_table[name] for name in state_key.split("."))
    return ".".join(["net", *components])
