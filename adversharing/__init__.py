"""Share one model across languages, tasks and domains, without the largest taking it over."""

from adversharing import _spinning, functional, nn  # noqa: F401 (the first must precede torch)
from adversharing._runtime.native import build_info
from adversharing.blocks.adaptive_head import AdaptiveHead, HeadOutput
from adversharing.blocks.adversary import Adversary, AdversaryOutput, Verdict
from adversharing.blocks.attention_sum import AttentionSum
from adversharing.blocks.domain_adversary import DomainAdversary
from adversharing.blocks.gradient_reversal import GradientReversal
from adversharing.blocks.ramp import Ramp, tie_ramps
from adversharing.blocks.recurrent import GRU, BiLSTM
from adversharing.blocks.samples import Samples
from adversharing.blocks.shared_encoder_grid import GridOutput, SharedEncoderGrid
from adversharing.blocks.wasserstein_critic import WassersteinCritic
from adversharing.diagnostics.class_mixes import AdaptationCheck, MixChange, check_adaptation
from adversharing.diagnostics.probing import ProbeResult, probe
from adversharing.nn.fusing import fuse

__version__ = "0.1.0.dev0"
__all__ = [
    "GRU",
    "AdaptationCheck",
    "AdaptiveHead",
    "Adversary",
    "AdversaryOutput",
    "AttentionSum",
    "BiLSTM",
    "DomainAdversary",
    "GradientReversal",
    "GridOutput",
    "HeadOutput",
    "MixChange",
    "ProbeResult",
    "Ramp",
    "Samples",
    "SharedEncoderGrid",
    "Verdict",
    "WassersteinCritic",
    "build_info",
    "check_adaptation",
    "functional",
    "fuse",
    "nn",
    "probe",
    "tie_ramps",
]
