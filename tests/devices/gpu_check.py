"""Compiles for an H100 with no GPU present, and counts what each loop launches and waits for.

`make gpu-check` runs it. It fails if SMO's steps are not in the kernel, or a working set costs more
launches or waits than it should. "estimator", "classes" and "search" add up all that is compiled
by a first `SVC().fit`, one of ten classes, and a first `SweepCV`.
"""

import os
import re
import sys
import time
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import numpy as np

# The published figures of an H100 SXM, as XLA's GpuTargetConfigProto.
H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  driver_version: "13.0.0"
  runtime_version: "13.0.0"
  compile_time_toolkit_version: "13.0.0"
  core_count: 132
  fpus_per_core: 128
  clock_rate_ghz: 1.98
  device_memory_size: 85000000000
  memory_bandwidth: 3350000000000
  l2_cache_size: 52428800
  shared_memory_per_core: 233472
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  registers_per_core_limit: 65536
  registers_per_block_limit: 65536
  threads_per_warp: 32
  threads_per_core_limit: 2048
  threads_per_block_limit: 1024
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}
"""
# Instructions that only name or regroup buffers, or that hold other instructions.
NO_LAUNCH = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "copy-done"}
NO_LAUNCH |= {"while", "conditional", "call", "async-done", "opt-barrier"}
INSTRUCTION = re.compile(r"^\s+(?:ROOT )?%\S+ = .*?[\])}] ([a-z-]+)\((.*)$", re.M)
COMPUTATION = re.compile(r"^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.M | re.S)
# The solvers' named scopes.
LOOPS = re.compile("(batched_)?rounds|working_sets|tiles|smo_steps|interior_point|active_set")
EAGER = ("estimator", "classes", "search")
# Launches and waits in one turn, apart from its inner loops. A little above those counted.
LIMITS = {"working_sets": (105, 6), "batched_rounds": (125, 6)}


def loops_of(text):
    """For each loop its name and what one turn takes, by its costliest branches."""
    bodies = {name: INSTRUCTION.findall(body) for name, body in COMPUTATION.findall(text)}

    def called(rest):
        found = re.findall(r"(?:_computations?|to_apply|body|condition)=(\{[^}]*\}|\S+)", rest)
        return re.findall(r"%([\w.-]+)", " ".join(found))

    def cost(name):
        total = Counter()
        for opcode, rest in bodies[name]:
            total["launches"] += opcode not in NO_LAUNCH
            total["kernels"] += "mosaic_gpu" in rest[:2000]
            # The host reads a branch's index, and the first test of a loop of unknown length.
            total["waits"] += opcode == "conditional" or (opcode == "while" and is_open(rest))
            if opcode in ("conditional", "call"):
                branches = [cost(branch) for branch in called(rest)]
                total.update({key: max(b[key] for b in branches) for key in list(total)})
        return total

    def is_open(rest):
        return "known_trip_count" not in rest

    for rest in (rest for body in bodies.values() for opcode, rest in body if opcode == "while"):
        turn = sum(map(cost, called(rest)), Counter(waits=is_open(rest)))
        scope = re.search(r'op_name="[^"]*?(\w+)\)*/while"', rest)
        yield (scope[1] if scope and LOOPS.fullmatch(scope[1]) else "other"), turn


def faults_in(loops):
    """`loops` has the costliest turn of each kind."""
    if "smo_steps" in loops:
        yield "SMO's steps are a loop of XLA's"
    for name, (launches, waits) in LIMITS.items():
        if name not in loops:
            continue
        if not loops[name]["kernels"]:
            yield f"{name} does not call the kernel"
        if loops[name]["launches"] > launches or loops[name]["waits"] > waits:
            yield f"a turn of {name} takes over {launches} launches or {waits} waits"


def programs():
    import jax

    import jaxsvm
    from jaxsvm.kernels import RBF

    def data(n_rows):
        return np.ones((n_rows, 20)), np.ones(n_rows), np.ones(2)

    def fit(X, y, point):
        return jaxsvm.fit_svc(RBF(point[0]), X, y, point[1])

    def gradient(X, y, point):
        return jax.grad(lambda point: fit(X, y, point).decision_function(X[:1000]).sum())(point)

    labels = np.resize([-1.0, 1.0], 1536)

    def tuning_step(X, _, point):
        return jaxsvm.tune(RBF(point[0]), X, labels, max_steps=1).loss

    def sweep(X, _, point):
        widths = [RBF(point[0] * 2**k) for k in range(10)]
        return jaxsvm.sweep(widths, X, labels, 4.0 ** np.arange(-2, 9)).loss

    def primal_fit(X, y, point):
        return jaxsvm.fit_linear(X, y, point[1]).weights

    model = jax.eval_shape(fit, *data(50_000))
    return {
        "fit": (fit, data(50_000)),
        "gradient": (gradient, data(50_000)),
        "tuning": (tuning_step, data(len(labels))),
        "sweep": (sweep, data(len(labels))),
        "primal": (primal_fit, data(500_000)),
        "prediction": (lambda model, X: model.predict(X), (model, data(100_000)[0])),
    }


def first_calls():
    import jaxsvm
    from tests.problems import classes

    X, y = classes(n=50_000, d=20, spread=0.6)
    # A large C and a wide kernel, so that some fits take Newton blocks.
    grid = {"C": [1.0, 2.0**15], "gamma": [2.0**-9, 2.0**-3]}
    search = jaxsvm.SweepCV(jaxsvm.SVC(), grid, cv=3, refit=False)
    return {
        "estimator": lambda: jaxsvm.SVC().fit(X, y),
        "classes": lambda: jaxsvm.SVC().fit(*classes(10, 10_000, 20, spread=0.3)),
        "search": lambda: search.fit(X[:5000], y[:5000]),
    }


def compile_a_first_call(name, on_device):
    """The seconds for each distinct program that it runs on the CPU, with a GPU's settings."""
    import jax

    from jaxsvm.runtime import backends
    from tests.devices.traffic import watching

    with backends.impose(backends.GPU), watching() as traffic:
        first_calls()[name]()
    jax.clear_caches()  # so that tracing counts too
    total = 0
    for jitted, arguments, static in traffic.programs.values():
        placed = jax.tree.map(
            lambda a: a.update(sharding=on_device) if type(a) is jax.ShapeDtypeStruct else a,
            arguments,
        )
        with backends.impose(backends.GPU):
            started = time.perf_counter()
            compiled = jitted.lower(*placed, **static).compile()
        total += (seconds := time.perf_counter() - started)
        assert jax.tree.leaves(compiled.input_shardings)[0].device_set == on_device.device_set
        print(f"    {jitted.__name__:15}{seconds:5.1f} s", flush=True)
    print(f"{name}: {total:.1f} s")


def main(names):
    toolkit = Path(find_spec("nvidia.cu13").submodule_search_locations[0])
    os.environ["XLA_FLAGS"] = f"--xla_gpu_autotune_level=0 --xla_gpu_cuda_data_dir={toolkit}"
    os.environ.update(JAX_PLATFORMS="cpu", JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1", JAX_ENABLE_X64="1")
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
    import jax
    from jax.experimental.topologies import get_topology_desc

    from jaxsvm.runtime import backends

    (device,) = get_topology_desc(platform="cuda", target_config=H100, topology="1x1x1").devices
    on_device = jax.NamedSharding(jax.sharding.Mesh([device], "gpu"), jax.P())
    for name in [name for name in EAGER if name in names or not names]:
        compile_a_first_call(name, on_device)
    faults = []
    with backends.impose(backends.GPU):
        every = programs()
        for name in [name for name in names or every if name not in EAGER]:
            (function, arguments), started = every[name], time.perf_counter()
            compiled = jax.jit(function, in_shardings=on_device).lower(*arguments).compile()
            seconds, memory = time.perf_counter() - started, compiled.memory_analysis()
            print(f"{name}: {seconds:.0f} s, {memory.temp_size_in_bytes / 1e6:,.0f} MB of scratch")
            loops = {}
            for kind, turn in loops_of(compiled.as_text()):
                loops[kind] = loops.get(kind, turn) | turn
            for kind, turn in sorted(loops.items()):
                print(
                    f"    {kind:15}{turn['launches']:4} launches{turn['waits']:3} waits", flush=True
                )
            faults += [f"{name}: {fault}" for fault in faults_in(loops)]
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main(sys.argv[1:])
