"""The one description of the processor, for every stage that decides something."""

from __future__ import annotations

from dataclasses import dataclass

from slicewise.hlo.types import BF16, S8, S16, U8, ElementType

LINE_BYTES = 64  # Of a cache.
PAGE_BYTES = 4096  # Lines that are a multiple of this apart compete for a few places in it.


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

    @property
    def has_masks(self) -> bool:
        """Whether a load or store of some lanes costs no more than one of all."""
        return self.vector_bytes == 64

    def has(self, feature: str) -> bool:
        return f",+{feature}," in f",{self.features},"

    def lanes(self, element: ElementType) -> int:
        return self.vector_bytes // element.bytes

    @property
    def word_products(self) -> list[tuple[ElementType, ElementType]]:
        """The narrow types that one instruction multiplies and adds up, in words of 32 bits."""
        pairs = [(U8, S8), (S8, S8), (U8, U8), (S16, S16), (BF16, BF16)]
        return [each for each in pairs if self.word_instruction(*each, 4)]

    def word_instruction(self, left: ElementType, right: ElementType, lanes: int) -> str | None:
        """LLVM's name for it, if the processor has it for so many lanes."""
        bits, has_512 = 32 * lanes, self.has("avx512vl") and self.has("avx512bw")
        widest = 512 if has_512 else 256 if self.has("avx2") else 128
        if bits not in (128, 256, 512) or bits > widest:
            return None
        if left is right is S16 and self.has("sse2"):
            names = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}
            return f"llvm.x86.{names[bits]}"
        has_vnni = self.has("avx512vnni") if has_512 else self.has("avxvnni")
        if (left, right) == (U8, S8) and has_vnni:
            return f"llvm.x86.avx512.vpdpbusd.{bits}"
        if left is right is BF16 and has_512 and self.has("avx512bf16"):
            return f"llvm.x86.avx512bf16.dpbf16ps.{bits}"
        if left is right and left in (S8, U8) and self.has("dotprod"):
            return f"llvm.aarch64.neon.{left.name[0]}dot.v4i32.v16i8"
        return None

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
