"""Programs whose reports have something to say."""

MARKUP = "</script><img src=x onerror=alert(1)><b>bold</b> & {{ 7 * 7 }}"

# `waves` is in the arena, and `patched` updates it in place.
PIPELINE = f"""
HloModule pipeline

sum {{
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT total = f32[] add(a, b)
}}

ENTRY main {{
  x = f32[4096] parameter(0)
  block = f32[256] parameter(1)
  at = s32[] parameter(2)
  waves = f32[4096] sine(x), metadata={{op_name="{MARKUP}" source_file="model.py" source_line=12}}
  patched = f32[4096] dynamic-update-slice(waves, block, at)
  zero = f32[] constant(0)
  ROOT total = f32[] reduce(patched, zero), dimensions={{0}}, to_apply=sum
}}
"""

# The argument has to be copied before it is updated.
UPDATE = """
ENTRY main {
  table = f32[65536] parameter(0)
  row = f32[4] parameter(1)
  at = s32[] parameter(2)
  ROOT updated = f32[65536] dynamic-update-slice(table, row, at)
}
"""

# The write stands between two loops, and so has to copy.
MOMENTUM = """ENTRY main {
  velocity = ref<f32[2048]> parameter(0)
  gradient = f32[2048] parameter(1)
  old = f32[2048] read-ref(velocity)
  new = f32[2048] add(old, gradient)
  keep = () write-ref(velocity, new)
  ROOT moved = f32[2048] multiply(new, gradient)
}"""


def chain(length):
    """Updates of one array, each of which is at least one kernel."""
    lines = ["v0 = f32[512] parameter(0)", "to = s32[] parameter(1)", "at = s32[] parameter(2)"]
    for n in range(length):
        lines += [
            f"s{n} = f32[256] dynamic-slice(v{n}, at), dynamic_slice_sizes={{256}}",
            f"m{n} = f32[256] multiply(s{n}, s{n})",
            f"v{n + 1} = f32[512] dynamic-update-slice(v{n}, m{n}, to)",
        ]
    return "ENTRY main {\n" + "\n".join(lines) + "\n}"
