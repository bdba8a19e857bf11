"""Tensors, autograd and language models, with PyTorch's names and meanings."""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from . import accelerator as accelerator
from . import amp as amp
from . import autograd as autograd
from . import backends as backends
from . import cuda as cuda
from . import kernels as kernels
from . import linalg as linalg
from . import nn as nn
from . import optim as optim
from . import utils as utils
from ._C import LLM as LLM
from ._C import ChatPrompt as ChatPrompt
from ._C import ChatTemplate as ChatTemplate
from ._C import Completion as Completion
from ._C import Generator as Generator
from ._C import OutOfMemoryError as OutOfMemoryError
from ._C import Size as Size
from ._C import Stream as Stream
from ._C import Tensor as Tensor
from ._C import Tokenizer as Tokenizer
from ._C import TokenLogprobs as TokenLogprobs
from ._C import __version__ as __version__
from ._C import default_generator as default_generator
from ._C import device as device
from ._C import dtype as dtype
from ._C import empty_cache as empty_cache
from ._C import get_num_threads as get_num_threads
from ._C import memory_stats as memory_stats
from ._C import reset_peak_memory_stats as reset_peak_memory_stats
from ._C import set_num_threads as set_num_threads
from ._C.dtypes import *  # noqa: F403
from ._C.ops import *  # noqa: F403
from ._limits import finfo as finfo
from ._limits import get_default_dtype as get_default_dtype
from ._limits import iinfo as iinfo
from .amp import autocast as autocast
from .amp import get_autocast_dtype as get_autocast_dtype
from .amp import is_autocast_enabled as is_autocast_enabled
from .autograd import enable_grad as enable_grad
from .autograd import inference_mode as inference_mode
from .autograd import is_grad_enabled as is_grad_enabled
from .autograd import no_grad as no_grad
from .autograd import set_grad_enabled as set_grad_enabled
from .backends import get_float32_matmul_precision as get_float32_matmul_precision
from .backends import set_float32_matmul_precision as set_float32_matmul_precision
from .random import get_rng_state as get_rng_state
from .random import initial_seed as initial_seed
from .random import manual_seed as manual_seed
from .random import set_rng_state as set_rng_state
from .serialization import load as load
from .serialization import save as save
