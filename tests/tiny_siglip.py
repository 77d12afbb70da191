"""A tiny model of SigLIP's architecture. Its towers are random, and its text head is solved for given embeddings."""

import hashlib

import numpy as np
import safetensors.numpy
from tokenizers import Tokenizer, models, pre_tokenizers

from shapeparts.features.pretrained import siglip

WIDTH = 128
CONTEXT_LENGTH = 12


class TinySiglip:
    def __init__(self, directory, words):
        self.directory = directory
        self._model_directory = directory / siglip.WEIGHTS.repository
        self._model_directory.mkdir(parents=True)
        vocabulary = {word: index for index, word in enumerate(["<pad>", "</s>", "<unk>", *sorted(set(words))])}
        tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        tokenizer.save(str(self._model_directory / siglip.TOKENIZER.name))
        self._weights = _generate_weights(len(vocabulary))

    def load_model(self):
        safetensors.numpy.save_file(self._weights, self._model_directory / siglip.WEIGHTS.name)
        return siglip.Siglip(self._model_directory / siglip.WEIGHTS.name, self._model_directory / siglip.TOKENIZER.name)

    def spread_image_embeddings(self, images):
        """Subtract most of the mean embedding of `images`, since a random tower embeds all images almost alike."""
        model = self.load_model()
        directions = np.array([model.embed_image(image) for image in images], float)
        # A known shift of the output reveals the length that normalization hides.
        shift = np.linalg.svd(directions[:1])[2][1]
        self._weights["vision_model.head.mlp.fc2.bias"] = shift.astype(np.float32)
        shifted = self.load_model().embed_image(images[0])
        length = (shifted @ directions[0]) / (shifted @ shift)
        self._weights["vision_model.head.mlp.fc2.bias"] = (-0.9 * length * directions.mean(0)).astype(np.float32)

    def fit_text_head(self, embeddings_by_text):
        """Replace the identity head by one that maps each text to its embedding."""
        model = self.load_model()
        inputs = np.array([model.embed_text(text) for text in embeddings_by_text], float)
        targets = np.array(list(embeddings_by_text.values()))
        self._weights["text_model.head.weight"] = np.linalg.lstsq(inputs, targets)[0].T.astype(np.float32, order="C")
        self.load_model()

    def install(self, monkeypatch):
        """Make the product load this model in place of the pretrained one."""
        monkeypatch.setenv("SHAPEPARTS_WEIGHTS", str(self.directory))
        for constant in "WEIGHTS", "TOKENIZER":
            file = getattr(siglip, constant)
            sha256 = hashlib.sha256((self._model_directory / file.name).read_bytes()).hexdigest()
            monkeypatch.setattr(siglip, constant, file._replace(sha256=sha256))


def _generate_weights(vocabulary_size):
    rng = np.random.default_rng(0)
    patch_kernel = rng.normal(0, 0.1, (WIDTH, 3, 16, 16))
    weights = {
        "text_model.embeddings.token_embedding.weight": rng.normal(size=(vocabulary_size, WIDTH)),
        "text_model.embeddings.position_embedding.weight": rng.normal(size=(CONTEXT_LENGTH, WIDTH)),
        "text_model.head.weight": np.eye(WIDTH),
        "text_model.head.bias": np.zeros(WIDTH),
        "vision_model.embeddings.patch_embedding.weight": patch_kernel,
        "vision_model.embeddings.patch_embedding.bias": -patch_kernel.sum((1, 2, 3)),  # white becomes 0
        "vision_model.embeddings.position_embedding.weight": rng.normal(0, 0.3, (196, WIDTH)),
        "vision_model.head.probe": rng.normal(size=(1, 1, WIDTH)),
        "vision_model.head.attention.in_proj_weight": rng.normal(0, WIDTH**-0.5, (3 * WIDTH, WIDTH)),
        "vision_model.head.attention.in_proj_bias": np.zeros(3 * WIDTH),
    }
    linear_names = [f"vision_model.head.{name}" for name in ("attention.out_proj", "mlp.fc1", "mlp.fc2")]
    norm_names = ["text_model.final_layer_norm", "vision_model.post_layernorm", "vision_model.head.layernorm"]
    for tower in "text_model", "vision_model":
        prefix = f"{tower}.encoder.layers.0"
        linear_names += [f"{prefix}.self_attn.{name}_proj" for name in ("q", "k", "v", "out")]
        linear_names += [f"{prefix}.mlp.fc1", f"{prefix}.mlp.fc2"]
        norm_names += [f"{prefix}.layer_norm1", f"{prefix}.layer_norm2"]
    weights |= {f"{name}.weight": rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)) for name in linear_names}
    weights |= {f"{name}.weight": np.ones(WIDTH) for name in norm_names}
    weights |= {f"{name}.bias": np.zeros(WIDTH) for name in (*linear_names, *norm_names)}
    return {name: array.astype(np.float32) for name, array in weights.items()}
