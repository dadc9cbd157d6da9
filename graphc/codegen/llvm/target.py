"""The processor that code is generated for."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

# In bytes, on any processor. Vectors on the stack are aligned to it.
WIDEST_VECTOR = 64
_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str = ""
    # A thread's share of its first and second data caches. The defaults are on the small side.
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10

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


def cache_sizes(folder: Path) -> dict[str, int]:
    """Those that the system reports, as fields of a `Target`."""
    found = {}
    for size in folder.glob("index*/size"):
        level, kind, users = (
            size.with_name(n).read_text().strip() for n in ("level", "type", "shared_cpu_map")
        )
        if level in ("1", "2") and kind != "Instruction":
            sharing = max(int(users.replace(",", ""), 16).bit_count(), 1)
            found[f"l{level}_bytes"] = (int(size.read_text().strip().removesuffix("K")) << 10) // sharing
    return {name: size for name, size in found.items() if size >= 8 << 10}


@cache
def host() -> Target:
    import llvmlite.binding as llvm  # not until something is compiled

    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, **cache_sizes(_CACHES))
