"""Puts LFM2's parts together."""

from collections.abc import Mapping

from sonant.models.base import Sampling
from sonant.models.lfm.lfm2 import codec, mimi, network
from sonant.models.lfm.lfm2.config import PUBLISHED
from sonant.models.lfm.lfm2.loading import Sources
from sonant.models.lfm.lfm2.talk import JapaneseTalk, Lfm2Talk
from sonant.models.lfm.machines import Blocks
from sonant.models.lfm.model import Lfm
from sonant.models.lfm.vocabulary import Vocabulary


class Lfm2(Lfm):
    sampling = Sampling(0.8, top_k=64, top_p=1)

    def __init__(self, sources: Sources, options: Mapping[str, object]) -> None:
        w, config, variant = sources.weights, sources.config, sources.variant
        kind = JapaneseTalk if variant == "2.5-jp" else Lfm2Talk
        books, controls = config.codebooks, kind.controls.by_name()
        self.takes_instruction = variant == "2"

        backbone = network.backbone(w, config, list(controls.values()))
        codec_w = w.at("codec", "codec")
        self.programs = backbone.programs() | {
            "codec": codec.decoder(codec_w, sources.detokenizer, books)
            if sources.detokenizer
            else mimi.decoder(codec_w, books)
        }
        encoders = config.encoder.programs(w, config.lfm.hidden_size)

        tables = backbone.tables(w)
        vocabulary = Vocabulary(sources.tokenizer, controls, *tables, books, 1, joins_text=False)
        blocks = Blocks(config.interleaved_n_text, config.interleaved_n_audio)
        talk = kind(vocabulary, config.encoder, blocks, endless=w.tensors is None)
        super().__init__(sources.name, PUBLISHED[variant].listing, w, talk, encoders, options)
