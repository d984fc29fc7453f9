"""A plug-in that skips the slowest tests on MLX's CPU build, unless SONANT_TEST_MLX_ALL is set."""

import os
import re
import sys

import pytest

_SLOW = re.compile(
    "|".join(
        [
            r"pocket/test_parity.*\[(english(_first|_drifting|_7m|_18m)?|french_24l)-",
            r"qwen3/test_parity.*(past the window|test_one_batch.*0\.6b|, whole|dialect)",
            r"qwen3/test_precision.*(scaled away|bf16|int4)",
            r"maya2/test_parity.*(share_a_batch|other_language|own_precision)",
            r"maya2/test_stopping.*::(?!test_the_best_code)",
            r"lfm/test_conversation",
            r"lfm/test_parity.*(scripted|long|odd)",
            r"lfm/test_speech.*bf16",
            r"lfm/test_transcription.*512000",
            r"test_mlx.*(tiny_speaks\[int4|fused_kernels_stream)",
        ]
    )
)


def pytest_collection_modifyitems(items):
    if sys.platform != "linux" or os.environ.get("SONANT_TEST_MLX_ALL"):
        return
    for item in items:
        if "mlx" in item.nodeid and _SLOW.search(item.nodeid):
            item.add_marker(pytest.mark.skip(reason="slow on MLX; set SONANT_TEST_MLX_ALL=1"))
