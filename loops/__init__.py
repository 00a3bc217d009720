"""The loop stage: what each kernel computes, element by element, and in which order.

affine, expressions   Indices and scalar values.
tree                  Loops, conditions, tiles of scratch and stores.
elements              One element of any op, as an expression.
nests, scalars        A kernel as plain loops, or as straight-line code.
kernels               The loop program: all kernels of a module.
rewrites, totals      The changes that a schedule is made of.
schedule/             The cost model, which chooses among them.
printer, parser       The tree as text.
verifier              The rules that the emitter relies on.
"""
