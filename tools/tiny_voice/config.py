"""The checkpoint's configuration, and the sizes that every step shares."""

VOICES = ("ljspeech", "john")
SAMPLE_RATE = 24000
FRAME = 1920  # samples, which is 80 ms
FRAME_S = 0.08
LATENT = 32
BACKBONE_WIDTH = 256
DECODER_WIDTH = 192
MEL_BANDS = 128
VOCABULARY = 512  # The id after the last one pads.
PHONEMES = 160
LABELS_PER_FRAME = 4
MAX_TOKENS = 60
MAX_FRAMES = 120
TAIL = 4  # frames of silence that follow each utterance


def _seanet(dimension, filters, residual_layers):
    return {
        "dimension": dimension,
        "channels": 1,
        "n_filters": filters,
        "n_residual_layers": residual_layers,
        "ratios": [6, 5, 4],
        "kernel_size": 7,
        "residual_kernel_size": 3,
        "last_kernel_size": 7,
        "dilation_base": 3,
        "pad_mode": "constant",
        "compress": 2,
    }


def _codec_transformer(width, heads, layers, hidden):
    return {
        "d_model": width,
        "num_heads": heads,
        "num_layers": layers,
        "layer_scale": 0.5,
        "context": 50,
        "dim_feedforward": hidden,
        "input_dimension": width,
        "output_dimensions": [width],
    }


CONFIG = {
    "default_temperature": 0.3,
    "default_eos_threshold": 0.0,
    "model_recommended_frames_after_eos": 3,
    "replace_characters": {"’": "'", "‘": "'", "–": ",", "—": ","} | dict.fromkeys('"“”()', ""),
    "flow_lm": {
        "insert_bos_before_voice": True,
        "dtype": "float32",
        "flow": {"depth": 3, "dim": BACKBONE_WIDTH, "type": "drifting"},
        "transformer": {
            "d_model": BACKBONE_WIDTH,
            "hidden_scale": 3,
            "max_period": 10000,
            "num_heads": 4,
            "num_layers": 10,
        },
        "lookup_table": {
            "dim": BACKBONE_WIDTH,
            "n_bins": VOCABULARY,
            "tokenizer": "tokenizers",
            "tokenizer_path": "tokenizer.json",
        },
    },
    "mimi": {
        "dtype": "float32",
        "sample_rate": SAMPLE_RATE,
        "channels": 1,
        "frame_rate": SAMPLE_RATE / FRAME,
        "inner_dim": LATENT,
        "outer_dim": DECODER_WIDTH,
        "quantizer": {"dimension": LATENT, "output_dimension": DECODER_WIDTH},
        "seanet": _seanet(64, filters=16, residual_layers=1),
        "transformer": _codec_transformer(64, heads=2, layers=2, hidden=192),
        "decoder_seanet": _seanet(DECODER_WIDTH, filters=32, residual_layers=2),
        "decoder_transformer": _codec_transformer(DECODER_WIDTH, heads=6, layers=6, hidden=512),
    },
    "weights_path": "model.safetensors",
}
