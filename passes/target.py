"""The one description of the processor, for every stage that decides something."""

from __future__ import annotations

from dataclasses import dataclass

from slicewise.hlo.types import ElementType


@dataclass(frozen=True)
class Target:
    """The caches are those of one core. Their defaults are the smallest that are common."""

    triple: str
    cpu: str
    features: str
    first_cache_bytes: int = 32 << 10
    second_cache_bytes: int = 512 << 10
    # Code for any width runs on any processor, as LLVM splits the vectors that it lacks.
    stated_vector_bytes: int | None = None

    @property
    def vector_bytes(self) -> int:
        widest = 64 if self.has("avx512f") else 32 if self.has("avx") else 16
        return self.stated_vector_bytes or widest

    @property
    def vector_registers(self) -> int:
        return 32 if self.vector_bytes == 64 or self.triple.startswith(("aarch64", "arm64")) else 16

    def has(self, feature: str) -> bool:
        return f",+{feature}," in f",{self.features},"

    def lanes(self, element: ElementType) -> int:
        return self.vector_bytes // element.bytes

    @property
    def function_attributes(self) -> dict[str, str]:
        """What LLVM has to be told, so that its choices agree with this description."""
        if not self.triple.startswith("x86_64"):
            return {}
        # On Intel's processors LLVM would otherwise keep to 32 bytes.
        bits = str(8 * self.vector_bytes)
        attributes = {"prefer-vector-width": bits, "min-legal-vector-width": bits}
        if self.cpu.startswith("znver"):
            # LLVM's model of Zen adds a second scheduler, which slows compiling and gains nothing.
            attributes["tune-cpu"] = "x86-64-v3"
        return attributes
