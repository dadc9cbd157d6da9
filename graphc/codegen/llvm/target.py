"""The processor that code is generated for."""

from dataclasses import dataclass
from functools import cache, cached_property

# In bytes, on any processor. Vectors on the stack are aligned to it.
WIDEST_VECTOR = 64


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str = ""

    @cached_property
    def _enabled(self) -> frozenset[str]:
        return frozenset(feature[1:] for feature in self.features.split(",") if feature.startswith("+"))

    def has(self, feature: str) -> bool:
        return feature in self._enabled

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx2") else 16

    @property
    def has_fma(self) -> bool:
        return self.has("fma") or not self.is_x86

    @property
    def has_free_masks(self) -> bool:
        """Whether a masked load or store costs no more than a plain one."""
        return self.has("avx512bw")


@cache
def host() -> Target:
    import llvmlite.binding as llvm  # not until something is compiled

    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
