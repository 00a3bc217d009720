"""Confirms a memory plan and its metadata, without any of the planner's code or analyses.

machine      Runs the plan symbolically, beside the clustered module that it has to implement.
meaning      Names that module's values, and says which op needs which.
effects      Runs its references, and keeps their effects in order.
state        What is known on one path: pointers, the module's references, and effects still due.
contents     Which bytes hold which values.
counts       Whether a loop makes the trips that it is said to.
layout       The blocks of memory, and which of them a caller may let overlap.
overlap      Whether a kernel may write over what it reads.
sharing      Whether threads may share the trips of a loop.
accesses     Reads the emitted IR, and traces each access to the memory that it goes to.
annotations  Applies LLVM's rules to the metadata of those accesses.
"""
