"""The codec between audio and latents, over whole clips. Names follow the checkpoint."""

from config import CONFIG, DECODER_WIDTH, LATENT
from torch import nn
from torch.nn import functional as F
from transformer import Transformer, group

_STEPS_PER_FRAME = 16  # of the codec's transformers


class Conv(nn.Module):
    """Causal convolution over [batch, channels, 1, time], which keeps cuDNN channels-last."""

    def __init__(self, inputs, outputs, kernel, stride=1, dilation=1, bias=True, pad="constant"):
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, kernel, stride, dilation=dilation, bias=bias)
        self.pad = pad

    def forward(self, x):
        conv = self.conv
        stride, dilation = conv.stride[0], conv.dilation[0]
        history = (conv.kernel_size[0] - 1) * dilation + 1 - stride
        x = F.pad(x, (history, 0, 0, 0), self.pad) if history else x
        return F.conv2d(x, conv.weight[:, :, None], conv.bias, (1, stride), 0, (1, dilation))


class Upsample(nn.Module):
    def __init__(self, inputs, outputs, stride, groups=1):
        super().__init__()
        self.convtr = nn.ConvTranspose1d(
            inputs, outputs, 2 * stride, stride, groups=groups, bias=groups == 1
        )
        nn.init.normal_(self.convtr.weight, std=(2 * inputs / groups) ** -0.5)

    def forward(self, x):
        conv, stride = self.convtr, self.convtr.stride[0]
        weight = conv.weight[:, :, None]
        y = F.conv_transpose2d(x, weight, conv.bias, (1, stride), groups=conv.groups)
        return y[..., :-stride]


class Residual(nn.Module):
    def __init__(self, width, dilation):
        super().__init__()
        self.block = nn.Sequential(
            nn.ELU(), Conv(width, width // 2, 3, 1, dilation), nn.ELU(), Conv(width // 2, width, 1)
        )

    def forward(self, x):
        return x + self.block(x)


class Mimi(nn.Module):
    def __init__(self):
        super().__init__()
        config = CONFIG["mimi"]
        down, up = [Conv(1, 16, 7)], [Conv(DECODER_WIDTH, 256, 7)]
        for width, ratio in ((16, 4), (32, 5), (64, 6)):
            down += [Residual(width, 1), nn.ELU(), Conv(width, 2 * width, 2 * ratio, ratio)]
        for width, ratio in ((128, 6), (64, 5), (32, 4)):
            up += [nn.ELU(), Upsample(2 * width, width, ratio)]
            up += [Residual(width, 1), Residual(width, 3)]
        steps, width = _STEPS_PER_FRAME, DECODER_WIDTH
        self.encoder = group(model=nn.Sequential(*down, nn.ELU(), Conv(128, 64, 7)))
        self.encoder_transformer = group(transformer=Transformer(**config["transformer"]))
        self.downsample = group(
            conv=Conv(64, LATENT, 2 * steps, steps, bias=False, pad="replicate")
        )
        self.quantizer = group(output_proj=nn.Conv1d(LATENT, width, 1, bias=False))
        self.upsample = group(convtr=Upsample(width, width, steps, groups=width))
        self.decoder_transformer = group(transformer=Transformer(**config["decoder_transformer"]))
        self.decoder = group(model=nn.Sequential(*up, nn.ELU(), Conv(32, 1, 7)))
        # Speech is far quieter than the unit variance that the default weights suit.
        self.decoder.model[-1].conv.weight.data *= 0.1
        self.encoder.model[0].conv.weight.data *= 20

    def encoding_modules(self):
        return [self.encoder, self.encoder_transformer, self.downsample]

    def decoding_modules(self):
        return [self.quantizer, self.upsample, self.decoder_transformer, self.decoder]

    def encode(self, audio):
        x = self.encoder.model(audio[:, None, None])[:, :, 0].mT
        x = self.encoder_transformer.transformer(x)
        return self.downsample.conv(x.mT[:, :, None])[:, :, 0].mT

    def decode(self, latents):
        """The audio, and the transformer's states on the way to it."""
        x = F.linear(latents, self.quantizer.output_proj.weight[..., 0])
        # The depthwise upsampler, written out: each frame mixes with the one before it.
        taps = self.upsample.convtr.convtr.weight[:, 0].T
        now = x[:, :, None] * taps[:_STEPS_PER_FRAME]
        before = F.pad(x, (0, 0, 1, -1))[:, :, None] * taps[_STEPS_PER_FRAME:]
        hidden = self.decoder_transformer.transformer((now + before).flatten(1, 2))
        return self.decoder.model(hidden.mT[:, :, None]).flatten(1).float(), hidden
