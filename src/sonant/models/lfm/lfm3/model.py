"""Puts LFM3's parts together."""

import math
from collections.abc import Mapping

from sonant.models.base import Sampling
from sonant.models.lfm.lfm3 import network
from sonant.models.lfm.lfm3.config import PUBLISHED
from sonant.models.lfm.lfm3.loading import Sources
from sonant.models.lfm.lfm3.talk import PLACEHOLDERS, Lfm3Talk
from sonant.models.lfm.model import Lfm
from sonant.models.lfm.vocabulary import Vocabulary


class Lfm3(Lfm):
    def __init__(self, sources: Sources, options: Mapping[str, object]) -> None:
        w, config, usual = sources.weights, sources.config, sources.generation
        books, codes = config.codebooks, math.prod(sources.codec.fsq_levels)
        if sum(config.schedule) != books or config.audio_vocab_size != codes + 1:
            raise ValueError("the codebooks suit neither the passes nor the codec's levels")
        controls = Lfm3Talk.controls.by_name() | PLACEHOLDERS
        self.sampling = Sampling(
            usual.audio_temperature, usual.audio_top_k, 1, usual.audio_repetition_penalty
        )

        memory = usual.audio_repetition_window
        backbone = network.backbone(w, config, list(controls.values()), memory)
        self.programs = backbone.programs() | {
            "codec": sources.codec.decoder(w.at("codec", "codec"), books)
        }
        encoders = config.encoder.programs(w, config.lfm.hidden_size)

        tables = backbone.tables(w)
        vocabulary = Vocabulary(sources.tokenizer, controls, *tables, books, books, joins_text=True)
        talk = Lfm3Talk(vocabulary, config, self.sampling, endless=w.tensors is None)
        super().__init__(sources.name, PUBLISHED.listing, w, talk, encoders, options)
