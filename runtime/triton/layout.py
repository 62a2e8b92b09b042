"""The names that the repository and the served model share. docs/deployment.md describes them."""

MODEL_NAME = "ssd_deploy"
CHECKPOINT_FILE, BACKBONE_FILE = "model.safetensors", "backbone.safetensors"

# The fields of the HTTP API's /count, each a tensor of one element.
INPUTS = {
    "image": "TYPE_STRING",
    "boxes": "TYPE_STRING",
    "exemplars": "TYPE_STRING",
    "not": "TYPE_STRING",
    "region": "TYPE_STRING",
    "scale": "TYPE_FP64",
    "min_score": "TYPE_FP64",
    "channel": "TYPE_INT32",
    "frame": "TYPE_INT32",
}
OUTPUTS = {"count": ("TYPE_FP64", [1]), "points": ("TYPE_FP32", [-1, 2]), "result": ("TYPE_STRING", [1])}
