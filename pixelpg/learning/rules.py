"""Update rules that torch lacks. Each makes its state at once, so that graphs can hold it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # from Jordan et al. 2024


def orthogonalize(matrices: Tensor, steps: int = 5) -> Tensor:
    """Push every singular value of each matrix in `[N, rows, columns]` towards 1.

    Newton-Schulz steps are polynomials in `X X^T`, so they can run on that small Gram matrix and
    touch the wide one only twice. That needs float32: rounding is amplified at each step.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT, steps).mT
    a, b, c = NEWTON_SCHULZ
    gram = matrices @ matrices.mT
    squared_norm = gram.diagonal(0, 1, 2).sum(1)[:, None, None] + 1e-24
    gram, total = gram / squared_norm, None
    for left in reversed(range(steps)):
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        polynomial.diagonal(0, 1, 2).add_(a)
        total = polynomial if total is None else polynomial @ total
        if left:
            gram = polynomial @ gram @ polynomial
    assert total is not None
    return (total * squared_norm.rsqrt()) @ matrices


class Muon:
    """Nesterov momentum, orthogonalised. torch's own takes no convolutions and works in bf16,
    which most CPUs only emulate."""

    MOMENTUM = 0.9
    BLOCK = 64  # rows orthogonalised together: a fraction of the work, and it learns as well

    def __init__(self, parameters: Sequence[nn.Parameter], lr: Tensor, scale: float) -> None:
        self._parameters, self._lr, self._scale = parameters, lr, scale
        self.tensors = [torch.zeros_like(parameter) for parameter in parameters]

    def step(self) -> None:
        rate = self._lr * -self._scale
        for parameter, momentum in zip(self._parameters, self.tensors, strict=True):
            assert parameter.grad is not None
            momentum.lerp_(parameter.grad, 1 - self.MOMENTUM)
            ahead = parameter.grad.lerp(momentum, self.MOMENTUM)
            blocks = len(ahead) // self.BLOCK if len(ahead) % self.BLOCK == 0 else 1
            step = orthogonalize(ahead.reshape(blocks, len(ahead) // blocks, -1))
            parameter.addcmul_(step.reshape(parameter.shape), rate)


class RmsProp:
    """TensorFlow's RMSProp: epsilon inside the root, and a mean square that starts at one."""

    DECAY, EPSILON = 0.99, 1e-5

    def __init__(self, parameters: Sequence[nn.Parameter], lr: Tensor) -> None:
        self._parameters, self._lr = parameters, lr
        self.tensors = [torch.ones_like(parameter) for parameter in parameters]

    def step(self) -> None:
        for parameter, mean_square in zip(self._parameters, self.tensors, strict=True):
            assert parameter.grad is not None
            mean_square.lerp_(parameter.grad**2, 1 - self.DECAY)
            parameter.sub_(self._lr * parameter.grad * (mean_square + self.EPSILON).rsqrt())


class Adam:
    """torch's fused kernel. `torch.optim.Adam` would import the compiler, a second or two."""

    BETAS, EPSILON = (0.9, 0.999), 1e-5

    def __init__(self, parameters: Sequence[nn.Parameter], lr: Tensor) -> None:
        self._parameters, self._lr = list(parameters), lr
        self._means = [torch.zeros_like(parameter) for parameter in parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in parameters]
        self._steps = [torch.zeros((), device=lr.device) for _ in parameters]
        self.tensors = [*self._means, *self._squares, *self._steps]

    def step(self) -> None:
        adam(
            self._parameters,  # type: ignore[arg-type]
            [parameter.grad for parameter in self._parameters],  # type: ignore[misc]
            self._means,
            self._squares,
            [],
            self._steps,
            fused=True,
            amsgrad=False,
            beta1=self.BETAS[0],
            beta2=self.BETAS[1],
            lr=self._lr,
            weight_decay=0.0,
            eps=self.EPSILON,
            maximize=False,
        )
