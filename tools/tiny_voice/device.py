"""Where training runs. Without a GPU, every phase shrinks to a dry run."""

import torch

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
_CAPTURE_STREAM = torch.cuda.Stream() if GPU else None
torch.backends.cuda.matmul.allow_tf32 = True
torch._dynamo.config.recompile_limit = 64


def compiled(function):
    return torch.compile(function, dynamic=False) if GPU else function


def mixed_precision():
    return torch.autocast("cuda", torch.bfloat16, enabled=GPU, cache_enabled=False)


def uniform(*shape):
    return torch.rand(shape, device=DEVICE)


def indices(count):
    return torch.arange(count, device=DEVICE)


def graphed(step):
    """Captures a whole step, optimiser included. A model this small would wait on launches."""
    if not GPU:
        return step
    graph = torch.cuda.CUDAGraph()
    _CAPTURE_STREAM.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(_CAPTURE_STREAM):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph, stream=_CAPTURE_STREAM):
        losses = step().detach()

    def replay():
        graph.replay()
        return losses

    return replay
