"""Compiles for an H100 on a machine that has none, and reads what the optimised program would do."""

import re
from typing import NamedTuple

import jax
from jax.experimental import topologies

# These only name or regroup buffers. Any other instruction counts as a launch.
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier", "add-dependency"}
COMPUTATION = re.compile(r"^(ENTRY )?%([\w.\-]+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)


class Compiled(NamedTuple):
    text: str
    temporary_bytes: int

    def launches(self, trips):
        """Kernel launches in a call. `trips` has a count for each loop whose count XLA does not know.

        Such a loop goes by the innermost scope around it. Its test counts too, and of branches the longest.
        """
        found = COMPUTATION.findall(self.text)
        bodies = {name: body.splitlines() for _, name, body in found}

        def called(line, *keys):
            listed = re.findall(rf"\b(?:{'|'.join(keys)})=(\{{[^}}]*\}}|%[\w.\-]+)", line)
            return [count(name) for name in re.findall(r"%([\w.\-]+)", " ".join(listed))]

        def of_line(line):
            operation = re.search(r"[\]})] ([a-z][\w\-]*)\(", line)[1]
            if operation == "while":
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
                return (int(known[1]) if known else trips[scope(line)]) * sum(
                    called(line, "body", "condition")
                )
            if operation == "conditional":
                return max(called(line, "branch_computations", "true_computation", "false_computation"))
            return sum(called(line, "to_apply")) if operation == "call" else operation not in FREE

        def count(name):
            return sum(map(of_line, bodies[name]))

        return count(next(name for entry, name, _ in found if entry))

    @property
    def kernels(self):
        """How many the compiler generates code for."""
        return self.text.count(" fusion(")

    @property
    def products(self):
        """The line of each matrix product, whether XLA or cuBLAS does it."""
        return [
            line for line in self.text.splitlines() if re.search(r' dot\(|target="__cublas\$(gemm|lt)', line)
        ]

    @property
    def rounded_products(self):
        """Those that the card may do in TF32."""
        full = r'operand_precision(=\{highest,highest\}|":\["HIGHEST","HIGHEST"\])'
        return [line for line in self.products if not re.search(full, line)]


def scope(line):
    """Every method has the same loop over batches, which goes by the method's name."""
    return [name for name in re.findall(r"loop:([\w-]+)", line) if name != "trusted_batch"][-1]


def compile_for_h100(description, function, shapes):
    topology = topologies.get_topology_desc("h100", "cuda", topology="1x1x1", target_config=description)
    there = jax.sharding.make_single_device_sharding(topology.devices[0])
    given = [jax.ShapeDtypeStruct(shape, "float32", sharding=there) for shape in shapes]
    card = jax.sharding.AbstractDevice("NVIDIA H100", None, "cuda")  # Pallas asks for this.
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=card)):
        compiled = jax.jit(function).trace(*given).lower().compile()
    return Compiled(compiled.as_text(), compiled.memory_analysis().temp_size_in_bytes)
